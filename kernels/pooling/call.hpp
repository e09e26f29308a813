// One call of the pooling kernels: the problem, its buffers and its threads.
//
// Only inner loops are templates. The code that plans and walks a problem is compiled once for all reductions
// and dtypes, which is what keeps the build short: it calls its loops through pointers.
#pragma once

#include <atomic>

#include "axis.hpp"

namespace pooling {

// Few x86 CPUs run the baseline build, so it has only the general kernels. Elsewhere it is the only build.
#ifdef X86_SSE2
constexpr bool kSpecialKernels = false;
#else
constexpr bool kSpecialKernels = true;
#endif

constexpr i64 kFloats = kLanes<float>;
constexpr i64 kLeastTasks = 256;  // enough to share out among any team

// Long sums go in blocks of about the root of their length, which keeps the error within the promise even
// when every rounding falls the same way.
constexpr i64 sum_block(i64 count) { return i64{1} << std::max<int>(5, std::bit_width(uint64_t(count)) / 2); }

constexpr i64 element_bytes(i64 dtype) {
  return dtype == DNNL_OPS_F32 ? 4 : dtype == DNNL_OPS_F64 ? 8 : dtype < DNNL_OPS_U8 ? 2 : 1;
}

// A pointer to lanes whose size is known only at run time.
struct LanePointer {
  char* bytes = nullptr;
  i64 size = 0;

  LanePointer operator+(i64 lanes) const { return {bytes + lanes * size, size}; }
  i64 operator-(LanePointer other) const { return (bytes - other.bytes) >> std::countr_zero(uint64_t(size)); }
  template <class A>
  A* as() const {
    return reinterpret_cast<A*>(bytes);
  }
  void set_real(i64 i, double value) const { size == 4 ? as<float>()[i] = value : as<double>()[i] = value; }
  void set_integer(i64 i, i64 value) const {
    size == 4 ? as<int32_t>()[i] = value : size == 2 ? as<int16_t>()[i] = value : as<int64_t>()[i] = value;
  }
};

class LaneScratch : public LanePointer {
 public:
  LaneScratch(i64 count, i64 lane_bytes) : memory_(count * lane_bytes) {
    bytes = memory_.data(), size = lane_bytes;
  }

 private:
  Scratch<char> memory_;
};

// A reference to a callable, which must outlive it.
template <class Signature>
class FunctionRef;
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F>
  FunctionRef(const F& f)
      : callable_(&f),
        call_([](const void* f, Args... args) { return (*static_cast<const F*>(f))(args...); }) {}
  Result operator()(Args... args) const { return call_(callable_, args...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

struct Call {
  Call(const DnnlOpsProblem& problem, const void* source, void* target, void* indices, int threads);

  bool is_max, backward;
  i64 dtype, index_bytes;
  i64 lane_bytes;  // Kernels compute in double, in float, or in the 16-bit keys of a maximum.
  i64 planes, channels;
  Axis depth, height, width;
  i64 divisor;  // of every window of an average, or 0 if they differ
  bool dense;
  DnnlOpsStrides strides;  // of the source, dense or not
  i64 source_extent;       // up to here, whatever lies between the source's elements may be read too
  const void* source;
  void* target;
  void* indices;
  int threads;
  // Set by a kernel that may have left a wrong result in a rare case: see mend() in api.cpp.
  mutable std::atomic<bool> needs_mending = false;

  // How many gradients of a maximum found their element. Kernels count them only if checks_indices().
  mutable std::atomic<i64> gradients_placed = 0;

  bool checks_indices() const { return backward && index_bytes == 8; }
  bool sums() const { return !is_max; }
  bool finds_indices() const { return index_bytes && !backward; }
  // Whether each element is divided before it is added: the gradient of an average whose divisors differ.
  bool weighted() const { return sums() && backward && !divisor; }
  bool has_divisors() const { return sums() && !backward && !divisor; }  // that differ among the outputs
  bool has_bytes() const { return element_bytes(dtype) == 1; }
  i64 lanes() const { return VECTOR_BYTES >> std::countr_zero(uint64_t(lane_bytes)); }
  i64 parts() const { return finds_indices() ? 2 : 1; }

  bool is_whole() const { return depth.is_whole() && height.is_whole() && width.is_whole(); }
  i64 most_taps() const { return depth.most_taps() * height.most_taps() * width.most_taps(); }
  i64 source_pixels() const { return depth.sources() * height.sources() * width.sources(); }
  i64 target_pixels() const { return depth.targets() * height.targets() * width.targets(); }
  i64 source_elements() const { return planes * source_pixels() * channels; }
  i64 target_elements() const { return planes * target_pixels() * channels; }

  i64 plane_start(i64 plane) const {
    if (plane < strides.planes_per_batch) return plane * strides.plane;
    const i64 batch = quotient(plane, strides.planes_per_batch);
    return batch * strides.batch + (plane - batch * strides.planes_per_batch) * strides.plane;
  }
  const char* plane_address(i64 plane) const {
    return static_cast<const char*>(source) + plane_start(plane) * element_bytes(dtype);
  }
  // The planes from `first` on that lie strides.plane apart end here.
  i64 batch_end(i64 first) const { return round_up(first + 1, strides.planes_per_batch); }
  bool has_dense_rows() const { return strides.channel == 1 && strides.pixel == channels; }
  bool has_dense_slices() const { return has_dense_rows() && strides.row == width.sources() * channels; }
  bool has_dense_planes() const {
    return has_dense_slices() && strides.depth == height.sources() * strides.row;
  }

 private:
  void simplify_axes();
};

// Calls work(span) once on each thread, with that thread's share of the tasks.
void parallel(const Call& call, i64 tasks, FunctionRef<void(Span)> work);

}  // namespace pooling
