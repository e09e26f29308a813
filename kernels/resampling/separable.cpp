// Cuts the target into tiles, and takes each through one pass for each axis.
#include "interpolation.hpp"
#include "lanes.hpp"
#include "passes.hpp"

namespace resampling {
namespace {

constexpr i64 kTileBytes = 80 * 1024;  // of the largest block between two passes
constexpr i64 kTaskElements = 64 * 1024;
constexpr i64 kMostJoinedTaps = 48 * 1024;

// A dimension, with no pass if its taps are the identity.
struct Axis {
  TapTable table;
  std::vector<int32_t> used;  // if not empty, the only sources that are read, and that the taps count
  bool has_pass = false;
  Pieces pieces;
  std::vector<Span> sources;  // of each piece
};

class Separable final : public Interpolation {
 public:
  explicit Separable(const DnnlOpsInterpolation& problem)
      : tensors_(problem), dtype_(problem.dtype), real_bytes_(dtype_ == DNNL_OPS_F64 ? 8 : 4) {
    Taps taps[] = {taps_of(problem, 0), taps_of(problem, 1), taps_of(problem, 2)};
    order_passes(taps);
    choose_reading(taps, join_short_pixels(taps[2]));
    for (int d = kDepth; d <= kWidth; ++d)
      axes_[d].table = TapTable(std::move(taps[d - kDepth]), real_bytes_ == 8);
    if (axes_[kWidth].has_pass && tensors_.source.size[kChannel] == 1) {
      band_ = shuffled_band(axes_[kWidth].table);
      if (!band_) band_ = dotted_band(axes_[kWidth].table);
    }
    choose_tiles();
  }

  Kernel kernel() const override {
    if (!axes_[kWidth].has_pass) return Kernel::kNoWidthPass;
    if (!band_) return Kernel::kWidthPixels;
    return band_->overread_bytes() ? Kernel::kWidthShuffled : Kernel::kWidthDotted;
  }

  void run(const void* source, void* target, int threads) const override {
    const i64 work = tensors_.repeats * (tensors_.source.elements() + tensors_.target.elements());
    parallel(threads, tensors_.repeats * tiles_, work, [&](Span share) {
      const i64 block_bytes = round_up(block_elements_ * real_bytes_ + 2 * VECTOR_BYTES, 64);
      const Scratch<char> scratch(2 * block_bytes);
      for (i64 tile = share.begin; tile < share.end; ++tile)
        run_tile(tile, static_cast<const char*>(source), static_cast<char*>(target), scratch.data(),
                 scratch.data() + block_bytes);
    });
  }

 private:
  // The width is the dearest pass, so it comes when there are fewest rows.
  void order_passes(const Taps* taps) {
    const auto shrinks = [&](int d) { return taps[d - kDepth].targets() < taps[d - kDepth].sources; };
    const auto add = [&](int d) {
      if ((axes_[d].has_pass = !taps[d - kDepth].is_identity())) order_[passes_++] = d;
    };
    for (const int d : {kDepth, kHeight})
      if (shrinks(d)) add(d);
    add(kWidth);
    for (const int d : {kHeight, kDepth})
      if (!shrinks(d)) add(d);
  }

  // Pixels of a few channels would leave most lanes idle, so their rows are taken as rows of elements.
  bool join_short_pixels(Taps& width) {
    const i64 channels = tensors_.source.size[kChannel];
    if (channels == 1 || channels >= 8 || width.index.size() * channels > kMostJoinedTaps) return false;
    if (tensors_.source.stride[kChannel] != 1 || tensors_.source.stride[kWidth] != channels) return false;
    width = interleaved(width, channels);
    for (Box* box : {&tensors_.source, &tensors_.target})
      box->size[kWidth] *= channels, box->size[kChannel] = box->stride[kWidth] = 1;
    return true;
  }

  // The first pass reads the source in place if it can, and if most of what it would read is needed.
  void choose_reading(Taps* taps, bool joined) {
    const Box& source = tensors_.source;
    const i64 pixel = source.size[kChannel], pixel_bytes = pixel * bytes_of(dtype_);
    copies_ = !passes_ || bytes_of(dtype_) == 2 || source.stride[kChannel] != 1;
    copies_ |= pixel < 8 && source.stride[kWidth] != pixel;
    const bool gathers_anyway = pixel_bytes >= 32 || source.stride[kWidth] != pixel;
    bool sparse[3] = {};
    for (int d = kDepth; d <= kWidth - joined; ++d) {
      const Taps& axis = taps[d - kDepth];
      const i64 used = (axes_[d].used = used_sources(axis)).size();
      sparse[d - kDepth] =
          used * (d == kWidth && !gathers_anyway ? 32 / pixel_bytes * 4 : 5) < axis.sources * 4;
      copies_ |= sparse[d - kDepth] && d != order_[0];
    }
    for (int d = kDepth; d <= kWidth; ++d) {
      if (copies_ && sparse[d - kDepth] && !axes_[d].used.empty()) {
        renumber(taps[d - kDepth], axes_[d].used);
      } else {
        axes_[d].used = {};
      }
    }
  }

  // The largest block that a tile keeps in scratch memory.
  i64 largest_block(const i64* sources, const i64* targets) const {
    Box box{};
    std::copy_n(sources, kDims, box.size);
    i64 most = copies_ || overreads() ? box.elements() : 0;
    for (int i = 0; i < passes_ - (bytes_of(dtype_) != 2); ++i) {
      box.size[order_[i]] = targets[order_[i]];
      most = std::max(most, box.elements());
    }
    return most;
  }

  void choose_tiles() {
    const i64* const whole = tensors_.target.size;
    i64 targets[kDims], sources[kDims], halo[kDims] = {};
    std::copy_n(whole, kDims, targets);
    for (int d = kDepth; d <= kWidth; ++d) {
      const Taps& taps = axes_[d].table.taps;
      for (i64 o = 0; o < whole[d]; ++o) halo[d] = std::max(halo[d], taps.reach(o).size() - 1);
    }
    const i64 lanes = VECTOR_BYTES / real_bytes_, least[] = {1, 1, 1, band_ ? 4 * lanes : 1, 4 * lanes};
    while (true) {
      for (int d = 0; d < kDims; ++d) {
        const i64 all = axes_[d].has_pass ? axes_[d].table.taps.sources : whole[d];
        sources[d] = std::min(all, (targets[d] - 1) * all / whole[d] + 1 + halo[d]);
      }
      const i64 written = targets[0] * targets[1] * targets[2] * targets[3] * targets[4];
      if (largest_block(sources, targets) * real_bytes_ <= kTileBytes && written <= kTaskElements) break;
      // Halve the outermost dimension whose halo stays small, as neighbouring tiles both compute that.
      int best = -1;
      for (const i64 times_halo : {8, 3, 0})
        for (int d = 0; d < kDims && best < 0; ++d)
          if (targets[d] > least[d] &&
              sources[d] - halo[d] >= 2 * times_halo * halo[d] * (d == kWidth ? 4 : 1))
            best = d;
      for (int d = 0; d < kDims && best < 0; ++d)
        if (targets[d] > least[d]) best = d;
      if (best < 0) break;
      targets[best] = ceil_div(targets[best], 2);
    }
    for (int d = 0; d < kDims; ++d) {
      Axis& axis = axes_[d];
      axis.pieces = Pieces(whole[d], targets[d], least[d] > 1 ? lanes : 1);
      tiles_ *= axis.pieces.count;
      sources[d] = targets[d] = axis.pieces.size;
      if (!axis.has_pass) continue;
      sources[d] = 1;
      for (i64 piece = 0; piece < axis.pieces.count; ++piece) {
        axis.sources.push_back(sources_of(d, axis.pieces[piece]));
        sources[d] = std::max(sources[d], axis.sources.back().size());
      }
    }
    block_elements_ = largest_block(sources, targets);
  }

  Span sources_of(int d, Span targets) const {
    const Taps& taps = axes_[d].table.taps;
    Span all{taps.sources, 0};
    for (i64 o = targets.begin; o < targets.end; ++o) {
      const Span one = d == kWidth && band_ ? band_->window(o) : taps.reach(o);
      if (one.size()) all = {std::min(all.begin, one.begin), std::max(all.end, one.end)};
    }
    return all.size() > 0 ? all : Span{0, 1};
  }

  bool overreads() const { return order_[0] == kWidth && band_ && band_->overread_bytes(); }

  void run_tile(i64 tile, const char* source, char* target, char* spare, char* other) const {
    const i64 bytes = bytes_of(dtype_), repeat = tile / tiles_;
    Box from = tensors_.source, to = tensors_.target;
    from.data = const_cast<char*>(source) + repeat * tensors_.source_repeat * bytes;
    to.data = target + repeat * to.elements() * bytes;
    const char* const last = from.data + from.extent() * bytes;
    Span sources[kDims], targets[kDims];
    const int32_t* lists[kDims] = {};
    for (int d = kDims - 1; d >= 0; --d) {
      const Axis& axis = axes_[d];
      const i64 piece = axis.pieces.count == 1 ? 0 : tile % axis.pieces.count;
      if (axis.pieces.count > 1) tile /= axis.pieces.count;
      targets[d] = axis.pieces[piece];
      sources[d] = axis.has_pass ? axis.sources[piece] : targets[d];
      from.size[d] = sources[d].size(), to.size[d] = targets[d].size();
      to.data += targets[d].begin * to.stride[d] * bytes;
      if (axis.used.empty())
        from.data += sources[d].begin * from.stride[d] * bytes;
      else
        lists[d] = axis.used.data() + sources[d].begin;
    }
    if (copies_ || (overreads() && last - from.data < from.extent() * bytes + band_->overread_bytes())) {
      // With no pass, a tile is cut only across its outer dimensions, so it is dense in the target.
      char* const copy = passes_ || bytes == 2 ? spare : to.data;
      read_box(dtype_, from, lists, copy);
      from = from.densely_at(copy);
      std::swap(spare, other);
    }
    for (int i = 0; i < passes_; ++i) {
      const int d = order_[i];
      Box next = from;
      next.size[d] = to.size[d];
      next = i == passes_ - 1 && bytes != 2 ? to : next.densely_at(spare);
      run_pass(d, from, next, targets[d], sources[d].begin, !i && !copies_, i == passes_ - 1 && bytes != 2);
      from = next;
      std::swap(spare, other);
    }
    if (bytes == 2) write_box(dtype_, reinterpret_cast<const float*>(from.data), to);
  }

  // Merges what dimensions it can into the pass's runs and its count, and loops over the others.
  void run_pass(int axis, Box from, const Box& to, Span targets, i64 origin, bool reads_source,
                bool writes_target) const {
    Pass pass{nullptr, nullptr, targets, origin, from.stride[axis], to.stride[axis], 1, 1, 0, 0};
    // Whole steps ahead, the source is likelier to be a row that is needed.
    if (reads_source)
      pass.from_ahead = round_up(kPrefetchBytes, std::max<i64>(pass.from_step * real_bytes_, 1));
    if (writes_target) pass.to_ahead = kPrefetchBytes / 2;
    i64* const left = from.size;
    const auto continues = [&](int d, i64 from_stride, i64 to_stride) {
      return left[d] == 1 || (from.stride[d] == from_stride && to.stride[d] == to_stride);
    };
    int d = kDims - 1;
    for (; d > axis && continues(d, pass.length, pass.length); --d) pass.length *= std::exchange(left[d], 1);
    left[axis] = 1;
    while (d > 0 && left[d] == 1) --d;
    pass.from_pitch = from.stride[d], pass.to_pitch = to.stride[d];
    for (; d >= 0 && continues(d, pass.count * pass.from_pitch, pass.count * pass.to_pitch); --d)
      pass.count *= std::exchange(left[d], 1);
    for (i64 p = 0; p < left[kPlane]; ++p) {
      for (i64 z = 0; z < left[kDepth]; ++z) {
        for (i64 y = 0; y < left[kHeight]; ++y) {
          const auto address = [&](const Box& box) {
            return box.data +
                   (p * box.stride[kPlane] + z * box.stride[kDepth] + y * box.stride[kHeight]) * real_bytes_;
          };
          pass.from = address(from), pass.to = address(to);
          if (axis == kWidth && band_)
            band_->run(axes_[axis].table, pass);
          else
            add_runs(axes_[axis].table, pass);
        }
      }
    }
  }

  Tensors tensors_;
  i64 dtype_, real_bytes_;
  Axis axes_[kDims];
  std::unique_ptr<Band> band_;
  int order_[3] = {}, passes_ = 0;
  bool copies_ = false;  // whether each tile's sources are first copied into scratch memory
  i64 tiles_ = 1, block_elements_ = 0;
};

}  // namespace

std::unique_ptr<Interpolation> plan_separable(const DnnlOpsInterpolation& problem) {
  return std::make_unique<Separable>(problem);
}

}  // namespace resampling
