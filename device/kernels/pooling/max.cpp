#include "pool.hpp"

void max_forward(const Call& call, i64 dtype) {
  with_any_type(dtype,
                [&]<class T>(T) { pool<Max<std::conditional_t<sizeof(T) <= 2, int16_t, T>>, T>(call); });
}
