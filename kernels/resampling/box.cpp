#include "box.hpp"

#include "lanes.hpp"

namespace resampling {
namespace {

template <class T>
KERNEL void read_rows(Box box, const int32_t* const* lists, Real<T>* to) {
  for (int d = kHeight; d >= 0 && !lists[kWidth] && !lists[d];
       --d) {  // Joins the rows that continue each other.
    if (box.size[d] > 1 && box.stride[d] != box.size[kWidth] * box.stride[kWidth]) break;
    box.size[kWidth] *= std::exchange(box.size[d], 1);
  }
  const auto offset = [&](int d, i64 i) { return (lists[d] ? lists[d][i] : i) * box.stride[d]; };
  const i64 width = box.size[kWidth], channels = box.size[kChannel], step = box.stride[kWidth];
  const int32_t* const columns = lists[kWidth];
  for (i64 p = 0; p < box.size[kPlane]; ++p) {
    for (i64 d = 0; d < box.size[kDepth]; ++d) {
      const T* const slice = reinterpret_cast<const T*>(box.data) + offset(kPlane, p) + offset(kDepth, d);
      for (i64 h = 0; h < box.size[kHeight]; ++h, to += width * channels) {
        const T* const row = slice + offset(kHeight, h);
        if (channels == 1 && columns) {
          for (i64 w = 0; w < width; ++w) to[w] = to_real(row[columns[w] * step]);
        } else if (!columns && (channels == 1 || step == channels * box.stride[kChannel])) {
          read_run(row, channels == 1 ? step : box.stride[kChannel], to, width * channels);
        } else {
          for (i64 w = 0; w < width; ++w)
            read_run(row + offset(kWidth, w), box.stride[kChannel], to + w * channels, channels);
        }
      }
    }
  }
}

template <class T>
void write_runs(const float* from, Box box) {
  i64 length = 1;
  for (int d = kDims - 1; d >= 0 && (box.size[d] == 1 || box.stride[d] == length); --d)
    length *= std::exchange(box.size[d], 1);
  for (i64 p = 0; p < box.size[kPlane]; ++p) {
    for (i64 d = 0; d < box.size[kDepth]; ++d) {
      for (i64 h = 0; h < box.size[kHeight]; ++h) {
        T* const row = reinterpret_cast<T*>(box.data) + p * box.stride[kPlane] + d * box.stride[kDepth] +
                       h * box.stride[kHeight];
        for (i64 w = 0; w < box.size[kWidth]; ++w, from += length)
          store_reals(row + w * box.stride[kWidth], from, length);
      }
    }
  }
}

}  // namespace

Tensors::Tensors(const DnnlOpsInterpolation& problem) : repeats(1), source_repeat(problem.strides[0]) {
  const int64_t* const strides = problem.strides;
  if (problem.channels_last || problem.channels == 1) {
    source = {nullptr, {problem.batch, 1, 1, 1, problem.channels}, {strides[0], 0, 0, 0, strides[1]}};
  } else {
    if (strides[0] != problem.channels * strides[1]) repeats = problem.batch;
    source = {nullptr, {problem.batch / repeats * problem.channels, 1, 1, 1, 1}, {strides[1], 0, 0, 0, 1}};
  }
  target = source;
  for (int axis = 0; axis < 3; ++axis) {
    const auto [input, output, _] = problem.axes[axis];
    source.size[kDepth + axis] = problem.backward ? output : input;
    target.size[kDepth + axis] = problem.backward ? input : output;
    source.stride[kDepth + axis] = strides[2 + axis];
  }
  if (source.size[kChannel] == 1) source.stride[kChannel] = 1;
  if (source.size[kWidth] == 1) source.stride[kWidth] = source.size[kChannel];
  target = target.densely_at(nullptr);
}

void read_box(i64 dtype, const Box& from, const int32_t* const (&lists)[kDims], void* to) {
  with_float_type(dtype, [&]<class T>(T) { read_rows<T>(from, lists, static_cast<Real<T>*>(to)); });
}

void write_box(i64 dtype, const float* from, const Box& to) {
  (dtype == DNNL_OPS_BF16 ? write_runs<BFloat16> : write_runs<Half>)(from, to);
}

}  // namespace resampling
