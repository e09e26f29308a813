// The ops, each compiled in a file of its own.
#pragma once

#include "axis.hpp"
#include "simd/convert.hpp"

void max_forward(const Call& call, i64 dtype);
void argmax_forward(const Call& call, i64 dtype);
void max_backward(const Call& call, i64 dtype);
void average(const Call& call, i64 dtype);        // forward, and backward where all divisors are the same
void mean_backward(const Call& call, i64 dtype);  // of one window that holds a whole plane of one channel
void uneven_average_backward(const Call& call, i64 dtype);
void reflect_forward(const DnnlOpsProblem& problem, const Call& call);
void reflect_backward(const DnnlOpsProblem& problem, const Call& call);
void copy(const Call& call, i64 dtype);

// Calls f with a value of the storage type.
template <class F>
void with_float_type(i64 dtype, F f) {
  if (dtype == DNNL_OPS_F32) f(float{});
  if (dtype == DNNL_OPS_F64) f(double{});
  if (dtype == DNNL_OPS_BF16) f(BFloat16{});
  if (dtype == DNNL_OPS_F16) f(Half{});
}

template <class F>
void with_any_type(i64 dtype, F f) {
  with_float_type(dtype, f);
  if (dtype == DNNL_OPS_U8) f(uint8_t{});
  if (dtype == DNNL_OPS_I8) f(int8_t{});
}

inline i64 cell_bytes(i64 dtype) {
  i64 bytes = 0;
  with_any_type(dtype, [&](auto cell) { bytes = sizeof cell; });
  return bytes;
}
