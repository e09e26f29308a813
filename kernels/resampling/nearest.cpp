// The forward pass of the nearest modes, which moves bytes and computes nothing.
#include "interpolation.hpp"
#include "lanes.hpp"
#include "taps.hpp"

namespace resampling {
namespace {

using Words = Vec<int32_t>;
constexpr i64 kWords = kLanes<int32_t>;

// For N to 2 N bytes.
template <int N>
void copy_ends(char* to, const char* from, i64 bytes) {
  std::memcpy(to, from, N);
  std::memcpy(to + bytes - N, from + bytes - N, N);
}

void copy_bytes(char* to, const char* from, i64 bytes) {
  if (bytes >= VECTOR_BYTES)
    return each_vector<VECTOR_BYTES>({0, bytes}, [=](i64 i) { store(to + i, load<Words>(from + i)); });
  if (bytes >= 32) return copy_ends<32>(to, from, bytes);
  if (bytes >= 16) return copy_ends<16>(to, from, bytes);
  if (bytes >= 8) return copy_ends<8>(to, from, bytes);
  if (bytes >= 4) return copy_ends<4>(to, from, bytes);
  bytes >= 2 ? copy_ends<2>(to, from, bytes) : copy_ends<1>(to, from, bytes);
}

class Nearest final : public Interpolation {
 public:
  explicit Nearest(const DnnlOpsInterpolation& problem) : tensors_(problem), bytes_(bytes_of(problem.dtype)) {
    const Box& source = tensors_.source;
    for (int d = kDepth; d <= kWidth; ++d)
      for (const int32_t i : taps_of(problem, d - kDepth).index)
        offsets_[d].push_back(i * source.stride[d] * bytes_);
    pixel_bytes_ = source.size[kChannel] * bytes_;
    row_bytes_ = tensors_.target.size[kWidth] * pixel_bytes_;
    if (!plan_shuffles()) bases_ = {}, picks_ = {};
  }

  Kernel kernel() const override { return bases_.empty() ? Kernel::kPickElements : Kernel::kPickShuffled; }

  void run(const void* source, void* target, int threads) const override {
    const i64 elements = tensors_.repeats * tensors_.target.elements();
    parallel(threads, elements * bytes_ / row_bytes_, elements, [&](Span rows) {
      const auto from = static_cast<const char*>(source);
      if (bases_.empty()) return fill_rows<false>(from, static_cast<char*>(target), rows);
      fill_rows<true>(from, static_cast<char*>(target), rows);
    });
  }

 private:
  // Whether each vector of a row's 32-bit words comes from one vector of the source.
  bool plan_shuffles() {
    const Box& source = tensors_.source;
    const i64 words = row_bytes_ / 4, pixel = pixel_bytes_ / 4;
    if (VECTOR_BYTES == 16 || pixel_bytes_ % 4 || pixel >= kWords || source.stride[kChannel] != 1)
      return false;
    if (source.stride[kWidth] * bytes_ % 4 || offsets_[kWidth].back() > INT32_MAX) return false;
    for (const i64 offset : offsets_[kWidth])
      for (i64 word = 0; word < pixel; ++word) picks_.push_back(offset / 4 + word);
    picks_.resize(round_up(words, kWords), picks_.back());
    for (auto lanes = picks_.begin(); lanes != picks_.end(); lanes += kWords) {
      const int32_t base = *std::min_element(lanes, lanes + kWords);
      for (int lane = 0; lane < kWords; ++lane)
        if ((lanes[lane] -= base) >= kWords) return false;
      bases_.push_back(base * 4);
    }
    return true;
  }

  template <class T>
  void pick(const char* from, char* to) const {
#pragma GCC unroll 4
    for (const i64 offset : offsets_[kWidth]) store(to, load<T>(from + offset)), to += sizeof(T);
  }

  [[gnu::noinline]] void pick_row(const char* from, char* to) const {
    const i64 step = tensors_.source.stride[kChannel] * bytes_,
              bytes = step == bytes_ ? pixel_bytes_ : bytes_;
    if (bytes == pixel_bytes_) {
      if (bytes == 1) return pick<int8_t>(from, to);
      if (bytes == 2) return pick<int16_t>(from, to);
      if (bytes == 4) return pick<int32_t>(from, to);
      if (bytes == 8) return pick<int64_t>(from, to);
    }
    char* end = to;
    for (const i64 offset : offsets_[kWidth]) {
      end += pixel_bytes_;
      for (const char* at = from + offset; to < end; at += step, to += bytes) copy_bytes(to, at, bytes);
    }
  }

  template <bool Shuffles>
  KERNEL void fill_rows(const char* source, char* target, Span rows) const {
    const Box &from = tensors_.source, &shape = tensors_.target;
    const i64 height = shape.size[kHeight], depth = shape.size[kDepth], planes = shape.size[kPlane];
    const i64 row_bytes = row_bytes_, vectors = bases_.size(), plane_bytes = from.stride[kPlane] * bytes_;
    const int32_t *const bases = bases_.data(), *const picks = picks_.data();
    const i64* const row_offsets = offsets_[kHeight].data();
    // Whole vectors reach beyond a row, so the last rows of the source and of our share go the other way.
    const i64 source_bytes = ((tensors_.repeats - 1) * tensors_.source_repeat + from.extent() + 1) * bytes_;
    const i64 last_source =
        Shuffles ? source_bytes - *std::max_element(bases, bases + vectors) - VECTOR_BYTES : 0;
    const i64 last_target = rows.end * row_bytes - vectors * VECTOR_BYTES, end = rows.end * row_bytes;
    i64 y = rows.begin % height, z = rows.begin / height % depth, plane = rows.begin / height / depth;
    i64 repeat = plane / planes, before = -1;
    plane %= planes;
    for (i64 to = rows.begin * row_bytes; to < end; y = 0) {
      const i64 slice = repeat * tensors_.source_repeat * bytes_ + plane * plane_bytes + offsets_[kDepth][z];
      for (; y < height && to < end; ++y, to += row_bytes) {
        const i64 row = slice + row_offsets[y];
        if (Shuffles && row <= last_source && to <= last_target) {
          for (i64 v = 0; v < vectors; ++v)
            store(target + to + v * VECTOR_BYTES,
                  permute(load<Words>(source + row + bases[v]), load<Words>(picks + v * kWords)));
        } else if (row == before && pixel_bytes_ < 4 * VECTOR_BYTES) {
          copy_bytes(target + to, target + to - row_bytes, row_bytes);
        } else {
          pick_row(source + row, target + to);
        }
        before = row;
      }
      if (++z < depth) continue;
      z = 0;
      if (++plane == planes) plane = 0, ++repeat;
    }
  }

  Tensors tensors_;
  i64 bytes_, pixel_bytes_, row_bytes_;
  std::vector<i64> offsets_[kDims];     // of each target's source, in bytes
  std::vector<int32_t> bases_, picks_;  // of each vector, in bytes; of each word, in lanes
};

}  // namespace

std::unique_ptr<Interpolation> plan_nearest(const DnnlOpsInterpolation& problem) {
  return std::make_unique<Nearest>(problem);
}

}  // namespace resampling
