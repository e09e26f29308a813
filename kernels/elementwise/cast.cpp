#include "cast.hpp"

#include "simd/convert.hpp"
#include "simd/rows.hpp"

namespace {

// A bool's byte may hold anything where it belongs to a dead row.
struct Flag {
  uint8_t byte;
};

template <class F>
void with_type(i64 type, F f) {
  switch (type) {
    case PLAN_BOOL:
      return f(Flag{});
    case PLAN_UINT8:
      return f(uint8_t{});
    case PLAN_INT32:
      return f(int32_t{});
    case PLAN_INT64:
      return f(i64{});
    case PLAN_FLOAT32:
      return f(float{});
    case PLAN_BFLOAT16:
      return f(BFloat16{});
    case PLAN_FLOAT16:
      return f(Half{});
  }
}

template <class To, class From>
To cast(From value) {
  if constexpr (std::is_same_v<From, Flag>) {
    return value.byte != 0;
  } else if constexpr (std::is_same_v<To, Flag>) {
    return {value != 0};
  } else if constexpr (kIsShortFloat<From>) {
    return cast<To>(to_real(value));
  } else if constexpr (kIsShortFloat<To>) {
    return to_cell<To>(value == value ? float(value) : __builtin_nanf(""));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    // What does not fit becomes the least integer, as in torch on x86.
    if constexpr (sizeof(To) == 8) return _mm_cvttss_si64(_mm_set_ss(value));
    return _mm_cvttss_si32(_mm_set_ss(value));
  } else {
    return value;
  }
}

}  // namespace

template <class A>
void read_cells(i64 type, const void* cells, i64 offset, i64 stride, i64 count, A* values) {
  with_type(type, [=]<class T>(T) {
    const T* from = static_cast<const T*>(cells) + offset;
    i64 i = 0;
    if (!stride) return void(std::fill_n(values, count, cast<A>(*from)));
    if constexpr (std::is_same_v<A, float> && kIsShortFloat<T>) {
      for (; stride == 1 && i + kWidth <= count; i += kWidth) store(values + i, Cells<T, A>::load(from + i));
    }
    for (; i < count; ++i) values[i] = cast<A>(from[i * stride]);
  });
}

template <class A>
void write_cells(i64 type, void* cells, i64 offset, i64 stride, i64 count, const A* values) {
  with_type(type, [=]<class T>(T) {
    T* to = static_cast<T*>(cells) + offset;
    i64 i = 0;
    if constexpr (std::is_same_v<A, float> && kIsShortFloat<T>) {
      for (; stride == 1 && i + kWidth <= count; i += kWidth) {
        const Floats v = get(values + i);  // Rounding could carry the bits of some NaNs into the sign.
        store(to + i, Cells<T, A>::pack(v == v ? v : splat(__builtin_nanf(""))));
      }
    }
    for (; i < count; ++i) to[i * stride] = cast<T>(values[i]);
  });
}

template void read_cells(i64, const void*, i64, i64, i64, float*);
template void read_cells(i64, const void*, i64, i64, i64, i64*);
template void write_cells(i64, void*, i64, i64, i64, const float*);
template void write_cells(i64, void*, i64, i64, i64, const i64*);
