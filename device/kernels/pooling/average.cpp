#include "pool.hpp"

void average(const Call& call, i64 dtype) {
  with_float_type(dtype, [&]<class T>(T) {
    if (!call.width.transposed() || !unpool_blocks<T, void>(call)) pool<Sum<Real<T>>, T>(call);
  });
}
