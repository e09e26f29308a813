#include "pool.hpp"

void argmax_forward(const Call& call, i64 dtype) {
  with_any_type(dtype, [&]<class T>(T) { pool<ArgMax<Real<T>>, T>(call); });
}
