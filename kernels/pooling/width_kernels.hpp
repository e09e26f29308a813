// The kernels of the last pass, which reduces rows of lanes along the width into the output.
#pragma once

#include "kernels.hpp"
#include "output_writer.hpp"

namespace pooling {

struct WidthJob {
  LanePointer rows;
  i64 pitch = 0, twin = 0;
  i64 taps = 1;  // of the longest window
  i64 channels = 1, stride = 1, tap_step = 1;
  const i64* shifts = nullptr;  // of each tap, with a stride of 1
  // Where rows hold no padding, each window is listed. Each kernel says what it keeps in `table`.
  const int32_t *starts = nullptr, *lengths = nullptr;
  LanePointer table;
};

using WidthKernel = void(const WidthJob& job, const Output& output);
WidthKernel* width_kernel(const Call& call, Kernel kernel, i64 taps);

}  // namespace pooling
