// Small planes, whose rows would leave most lanes idle. A stack is a vector's worth of them, one in each
// lane.
#pragma once

#include "lines.hpp"
#include "runs.hpp"
#include "sink.hpp"

// Transposes a square of vectors.
template <int kAll>
inline void transpose(Vec<float> (&rows)[kAll]) {
  constexpr int kSpan = kGroup<float>;
  // In each set of `Count` rows that lie `Apart`, the even runs of each pair go first and the odd ones last.
  const auto deal = [&]<int Count, int Apart>(auto pick) {
    Vec<float> dealt[kAll];
    with_indices<kAll>([&](auto... r) {
      const auto one = [&](auto row) {
        constexpr int kPlace = row / Apart % Count, kPair = row + (kPlace % (Count / 2) * 2 - kPlace) * Apart;
        dealt[row] = pick(std::bool_constant<kPlace >= Count / 2>{}, rows[kPair], rows[kPair + Apart]);
      };
      (one(r), ...);
      ((rows[r] = dealt[r]), ...);
    });
  };
  const auto lanes = [](auto odd, auto a, auto b) { return unzip<odd>(a, b); };
  const auto groups = [](auto odd, auto a, auto b) { return shuffle<Unzip<kAll, kAll, kSpan, odd>>(a, b); };
  deal.template operator()<kSpan, 1>(lanes), deal.template operator()<kSpan, 1>(lanes);
  if constexpr (kAll >= 2 * kSpan) deal.template operator()<kAll / kSpan, kSpan>(groups);
  if constexpr (kAll >= 4 * kSpan) deal.template operator()<kAll / kSpan, kSpan>(groups);
}

template <class Op, class T>
class Stacks {
  using Item = typename Op::Item;
  static constexpr i64 kWidth = Op::kWidth, kMostPixels = 2048;
  static constexpr i64 kMostTaps = 64;  // which keeps a sum within the promised error

 public:
  explicit Stacks(const Call& call)
      : call_(call),
        sources_(call.source_pixels()),
        targets_(call.target_pixels()),
        divides_(Sink<Op, T>::divides(call)),
        per_plane_(ceil_div(call.channels, kWidth)),
        stacks_(call.channels == 1 ? ceil_div(call.planes, kWidth) : call.planes * per_plane_),

        divisors_(divides_ || (Op::kSums && Op::kMarks) ? std::max(sources_, targets_) + kWidth : 0, 1) {
    const Axis &depth = call.depth, &height = call.height, &width = call.width;
    if (!call.divisor && !divisors_.empty()) {
      for (i64 w = 0; w < width.outputs(); ++w) divisors_[w] = width.divisor(w);
      for (i64 row = depth.outputs() * height.outputs() - 1; row >= 0; --row) {
        const float outer = depth.divisor(row / height.outputs()) * height.divisor(row % height.outputs());
        for (i64 w = 0; w < width.outputs(); ++w) divisors_[row * width.outputs() + w] = outer * divisors_[w];
      }
    }
    i64 inner = 1, outer = sources_;
    room_ = sources_;
    for (const Axis* axis : {&width, &height, &depth}) {
      outer /= axis->sources();
      if (!axis->is_identity()) passes_.push_back({LinePass(*axis, inner), outer});
      inner *= axis->targets(), room_ = std::max(room_, inner * outer);
    }
    room_ += kWidth;
  }

  // Moving planes into lanes and back costs about as much as a 3x3 window, which has kernels of its own.
  // Channels_last has full lanes anyway, and gains only where windows overlap a lot.
  static bool suits(const Call& call) {
    for (const Axis* axis : {&call.depth, &call.height, &call.width}) {
      if (axis->tap_step() > 1 || axis->most_taps() > kMostTaps) return false;
    }
    if (std::max(call.source_pixels(), call.target_pixels()) > kMostPixels || call.height.sources() == 1)
      return false;
    if (call.channels > 1)
      return call.channels >= kWidth && most_taps(call) * call.target_pixels() > 48 * call.source_pixels();
    const i64 narrowest = std::min(call.width.sources(), call.width.targets());
    return call.planes >= kWidth && narrowest <= 5 * kWidth / 2 && !Tiling::suits_strips(call);
  }

  // Returns whether an index needs mending.
  bool run() const {
    std::atomic<bool> saw_nan = false;
    parallel(call_, stacks_, [&](Span share) {
      const Scratch<Item> scratch(2 * room_);
      bool nan = false;
      Sink<Op, T> sink(call_, &nan);
      const float divisor = call_.divisor ? call_.divisor : 1;
      if (divides_) sink.row_divisors = &divisor;
      for (i64 stack = share.begin; stack < share.end; ++stack) {
        Item *cells = scratch.data(), *spare = cells + room_;
        const Vec<float> probe =
            call_.channels == 1 ? read_planes(stack, cells) : read_channels(stack, cells);
        for (const auto& [pass, outer] : passes_) {
          any(probe != probe) ? pass.template run<Op>(cells, spare, outer)
                              : pass.template run<typename Op::WithoutNan>(cells, spare, outer);
          std::swap(cells, spare);
        }
        call_.channels == 1 ? write_planes(stack, cells, sink, share.end)
                            : write_channels(stack, cells, sink);
      }
      if (nan) saw_nan = true;
    });
    return saw_nan;
  }

 private:
  Item marked(Vec<float> cells, i64 pixel) const {
    if constexpr (Op::kFindsIndices) return {cells, bit_cast<Vec<float>>(splat(int32_t(pixel)))};
    if constexpr (Op::kSums && Op::kMarks) return {cells * (1 / divisors_[pixel])};
    return {cells};
  }

  // For a maximum, both readers return a vector that holds a NaN if any cell does.
  KERNEL Vec<float> read_planes(i64 stack, Item* cells) const {
    const T* const input = static_cast<const T*>(call_.source);
    const i64 pixels = sources_;
    const T* first = input + stack * kWidth * pixels;
    // The last stack, if its vectors would reach past the tensor.
    std::vector<T> copy;
    if (const i64 left = input + call_.source_cells() - first;
        left < (kWidth - 1) * pixels + std::max(pixels, kWidth)) {
      copy.resize(kWidth * (pixels + 1));
      std::memcpy(copy.data(), first, std::min(left, kWidth * pixels) * sizeof(T));
      first = copy.data();
    }
    Vec<float> probe = {};
    each_vector<kWidth>({0, pixels}, [&](i64 pixel) {
      Vec<float> square[kWidth];
      with_indices<kWidth>([&](auto... i) {
        (prefetch_ahead(first, (pixels + pixel + i) * kWidth * sizeof(T)), ...);
        ((square[i] = Cells<T, float>::load(first + i * pixels + pixel)), ...);
        if constexpr (!Op::kSums) probe += (square[i] + ...);
        transpose(square);
        ((cells[pixel + i] = marked(square[i], pixel + i)), ...);
      });
    });
    return probe;
  }

  // A plane of less than a vector spills into the next, unless that is another thread's.
  KERNEL void write_planes(i64 stack, const Item* cells, const Sink<Op, T>& output, i64 last_stack) const {
    Sink<Op, T> sink = output;
    const i64 pixels = targets_, first = stack * kWidth, count = std::min(call_.planes - first, kWidth);
    const i64 last_whole = std::min(last_stack * kWidth, call_.planes) * pixels - kWidth;
    const Vec<float> scale = sink.scale(0);
    each_vector<kWidth>({0, pixels}, [&](i64 pixel) {
      Vec<float> squares[Op::kParts][kWidth];
      for (int p = 0; p < Op::kParts; ++p) {
        with_indices<kWidth>([&](auto... i) { ((squares[p][i] = cells[pixel + i].part[p]), ...); });
        transpose(squares[p]);
      }
      for (i64 i = 0, to = first * pixels + pixel; i < count; ++i, to += pixels) {
        Item item = with_indices<Op::kParts>([&](auto... p) { return Item{squares[p][i]...}; });
        item = sink.scaled(item, scale, [&] { return load<Vec<float>>(&divisors_[pixel]); });
        __builtin_expect(to <= last_whole, 1) ? sink.put(to, item) : sink.put_some(to, item, pixels);
      }
    });
    sink.close();
  }

  // In channels_last, the planes are side by side already. The last stack overlaps the one before.
  i64 first_cell(i64 stack, i64 pixels) const {
    return stack / per_plane_ * pixels * call_.channels +
           std::min(stack % per_plane_ * kWidth, call_.channels - kWidth);
  }

  KERNEL Vec<float> read_channels(i64 stack, Item* cells) const {
    Vec<int32_t> nans = {};
    const T* from = static_cast<const T*>(call_.source) + first_cell(stack, sources_);
    for (i64 pixel = 0, pixels = sources_, step = call_.channels; pixel < pixels; ++pixel, from += step) {
      const Vec<float> channels = Cells<T, float>::load(from);
      if constexpr (!Op::kSums) nans |= channels != channels;
      cells[pixel] = marked(channels, pixel);
    }
    return bit_cast<Vec<float>>(nans);
  }

  KERNEL void write_channels(i64 stack, const Item* cells, const Sink<Op, T>& output) const {
    Sink<Op, T> sink = output;
    const Vec<float> scale = sink.scale(0);
    i64 to = first_cell(stack, targets_);
    for (i64 pixel = 0, pixels = targets_, step = call_.channels; pixel < pixels; ++pixel, to += step) {
      sink.put(to, sink.scaled(cells[pixel], scale, [&] { return splat(divisors_[pixel]); }));
    }
    sink.close();
  }

  const Call& call_;
  const i64 sources_, targets_;  // pixels of a plane
  const bool divides_;
  const i64 per_plane_, stacks_;

  std::vector<float> divisors_;

  std::vector<std::pair<LinePass, i64>> passes_;
  i64 room_;
};
