// Small planes, whose rows would leave most lanes idle. A stack is a vector's worth of them, one in each
// lane.
#include "input_reader.hpp"
#include "kernels.hpp"
#include "output_writer.hpp"
#include "simd/transpose.hpp"
#include "van_herk.hpp"

namespace pooling {

namespace {

constexpr i64 kMostPixels = 2048;
constexpr i64 kMostStackTaps = 64;  // which keeps a sum within the promised error

template <class Op>
inline typename Op::Item marked(Vec<float> elements, i64 pixel, const float* weights) {
  if constexpr (Op::kSums) return {weights ? elements * weights[pixel] : elements};
  return Op::mark(Op::lift(elements), splat(int32_t(pixel)));
}

// The two readers return whether a maximum may meet a NaN. This one takes planes that lie `step` apart.
template <class Op>
KERNEL bool read_planes(const float* first, i64 step, i64 pixels, const float* weights, void* to) {
  auto* const items = static_cast<typename Op::Item*>(to);
  Vec<float> probe = {};
  each_vector<kFloats>({0, pixels}, [&](i64 pixel) {
    Vec<float> square[kFloats];
    unrolled<kFloats>([&](int i) {
      prefetch_ahead(first, (step + pixel + i) * VECTOR_BYTES);
      square[i] = load<Vec<float>>(first + i * step + pixel);
    });
    if constexpr (!Op::kSums)
      probe += reduce<Sum<float>, kFloats>([&](int i) { return Sum<float>::lift(square[i]); }).part[0];
    transpose(square);
    unrolled<kFloats>([&](int i) { items[pixel + i] = marked<Op>(square[i], pixel + i, weights); });
  });
  return any(probe != probe);
}

// In channels_last, the planes are side by side already.
template <class Op>
KERNEL bool read_channels(const float* first, i64 step, i64 pixels, const float* weights, void* to) {
  Vec<int32_t> nans = {};
  for (i64 pixel = 0; pixel < pixels; ++pixel) {
    const auto channels = load<Vec<float>>(first + pixel * step);
    if constexpr (!Op::kSums) nans |= channels != channels;
    static_cast<typename Op::Item*>(to)[pixel] = marked<Op>(channels, pixel, weights);
  }
  return any(nans);
}

// The output's rows are planes. One of less than a vector spills into the next.
template <class Op>
KERNEL void write_stack(const void* from, const Output& output) {
  const auto* const items = static_cast<const typename Op::Item*>(from);
  Writer<Op> writer(output);
  const Vec<float> scale = writer.scale(0);
  each_vector<kFloats>({0, writer.width}, [&](i64 pixel) {
    Vec<float> squares[Op::kParts][kFloats];
    for (int p = 0; p < Op::kParts; ++p) {
      unrolled<kFloats>([&](int i) { squares[p][i] = items[pixel + i].part[p]; });
      transpose(squares[p]);
    }
    for (i64 i = 0; i < writer.rows; ++i) {
      typename Op::Item item;
      unrolled<Op::kParts>([&](int p) { item.part[p] = squares[p][i]; });
      writer.put(i * writer.width + pixel, writer.scaled(item, scale, pixel), writer.room - kFloats,
                 writer.width);
    }
  });
  writer.close();
}

// The output's rows are pixels.
template <class Op>
KERNEL void write_channels(const void* from, const Output& output) {
  Writer<Op> writer(output);
  for (i64 pixel = 0; pixel < writer.rows; ++pixel)
    writer.put(pixel * writer.pitch,
               writer.scaled(static_cast<const typename Op::Item*>(from)[pixel], writer.scale(pixel)));
  writer.close();
}

class Stacks {
 public:
  explicit Stacks(const Call& call)
      : call_(call),
        sources_(call.source_pixels()),
        targets_(call.target_pixels()),
        per_plane_(ceil_div(call.channels, kFloats)),
        reader_(call, sizeof(float)),
        output_(call),
        divisors_(call.sums() && !call.divisor ? std::max(sources_, targets_) + kFloats : 0, 1) {
    if (!divisors_.empty()) list_divisors();
    i64 inner = 1, outer = sources_;
    room_ = sources_;
    for (const Axis* axis : {&call.width, &call.height, &call.depth}) {
      outer /= axis->sources();
      if (!axis->is_identity()) passes_[pass_count_++] = {VanHerkPass(*axis, inner), outer};
      inner *= axis->targets(), room_ = std::max(room_, inner * outer);
    }
    room_ = (room_ + kFloats) * kFloats * call.parts();
    if constexpr (kSpecialKernels) {
      with_float_reduction(call, [&]<class Op>(Op) {
        read_ = call.channels == 1 ? read_planes<Op> : read_channels<Op>;
        write_ = call.channels == 1 ? write_stack<Op> : write_channels<Op>;
        pass_[0] = &VanHerkPass::run<typename Op::WithoutNan>, pass_[1] = &VanHerkPass::run<Op>;
      });
    }
  }

  i64 count() const {
    return call_.channels == 1 ? ceil_div(call_.planes, kFloats) : call_.planes * per_plane_;
  }

  void run(Span stacks) const {
    const Scratch<float> scratch(2 * room_);
    for (i64 stack = stacks.begin; stack < stacks.end; ++stack) {
      float *items = scratch.data(), *spare = items + room_;
      const bool has_nan = read(stack, items, spare);
      for (int p = 0; p < pass_count_; ++p) {
        (passes_[p].first.*pass_[has_nan])(items, spare, passes_[p].second);
        std::swap(items, spare);
      }
      // Rounding reads a whole vector of pixels, and a denormal left in scratch memory would slow it down.
      if (call_.sums() && targets_ < kFloats)
        std::fill(items + targets_ * kFloats, items + kFloats * kFloats, 0);
      write_(items, output_for(stack, stacks.end));
    }
  }

 private:
  // Of each forward output. Going backward, their reciprocals.
  void list_divisors() {
    const Axis &depth = call_.depth, &height = call_.height, &width = call_.width;
    for (i64 w = 0; w < width.outputs(); ++w) divisors_[w] = width.divisor(w);
    for (i64 row = depth.outputs() * height.outputs() - 1; row >= 0; --row) {
      const float outer = depth.divisor(row / height.outputs()) * height.divisor(row % height.outputs());
      for (i64 w = 0; w < width.outputs(); ++w) divisors_[row * width.outputs() + w] = outer * divisors_[w];
    }
    if (call_.backward) std::ranges::for_each(divisors_, [](float& divisor) { divisor = 1 / divisor; });
  }

  // In channels_last, a plane's last stack overlaps the one before.
  i64 first_channel(i64 stack) const {
    return std::min(stack % per_plane_ * kFloats, call_.channels - kFloats);
  }

  bool read(i64 stack, float* items, float* copy) const {
    const DnnlOpsStrides& strides = call_.strides;
    const bool nchw = call_.channels == 1;
    const Span planes = nchw ? Span{stack * kFloats, std::min((stack + 1) * kFloats, call_.planes)}
                             : Span{stack / per_plane_, stack / per_plane_ + 1};
    const i64 offset = nchw ? 0 : first_channel(stack) * strides.channel,
              start = call_.plane_start(planes.begin) + offset;
    const float* const weights = call_.weighted() ? divisors_.data() : nullptr;
    const bool inside =
        !nchw || (planes.begin + kFloats <= call_.batch_end(planes.begin) &&
                  start + (kFloats - 1) * strides.plane + std::max(sources_, kFloats) <= call_.source_extent);
    if (reader_.holds_lanes() && call_.has_dense_planes() && inside)
      return read_(reader_.in_place(start).as<float>(), nchw ? strides.plane : strides.pixel, sources_,
                   weights, items);
    const LanePointer end = reader_.read_planes(planes, offset,
                                                {{{call_.depth.sources(), strides.depth},
                                                  {call_.height.sources(), strides.row},
                                                  {call_.width.sources(), strides.pixel},
                                                  {nchw ? 1 : kFloats, strides.channel}}},
                                                {reinterpret_cast<char*>(copy), sizeof(float)});
    std::fill(end.as<float>(), copy + (sources_ + 1) * kFloats, 0);
    return read_(copy, nchw ? sources_ : kFloats, sources_, weights, items);
  }

  Output output_for(i64 stack, i64 last_stack) const {
    Output output = output_;
    const LanePointer divisors{reinterpret_cast<char*>(const_cast<float*>(divisors_.data())), sizeof(float)};
    if (call_.channels == 1) {
      output.room = std::min(last_stack * kFloats, call_.planes) * targets_;
      output.skip(stack * kFloats * targets_);
      output.rows = std::min(call_.planes - stack * kFloats, kFloats), output.width = targets_;
      if (call_.has_divisors()) output.column_divisors = divisors;
    } else {
      output.skip(stack / per_plane_ * targets_ * call_.channels + first_channel(stack));
      output.rows = targets_, output.pitch = call_.channels;
      if (call_.has_divisors()) output.row_divisors = divisors;
    }
    return output;
  }

  const Call& call_;
  const i64 sources_, targets_;  // pixels of a plane
  const i64 per_plane_;
  const InputReader reader_;
  const Output output_;
  std::vector<float> divisors_;
  std::pair<VanHerkPass, i64> passes_[3];  // each with how many lines lie outside its axis
  int pass_count_ = 0;
  i64 room_;  // for the items of a stack, in lanes
  decltype(&read_planes<Sum<float>>) read_ = nullptr;
  decltype(&write_stack<Sum<float>>) write_ = nullptr;
  void (VanHerkPass::* pass_[2])(const void*, void*, i64) const = {};  // without NaNs, and with them
};

}  // namespace

bool takes_planes_in_lanes(const Call& call) {
  for (const Axis* axis : {&call.depth, &call.height, &call.width}) {
    if (axis->tap_step() > 1 || axis->most_taps() > kMostStackTaps) return false;
  }
  return kSpecialKernels && call.lane_bytes < 8 && (!call.has_bytes() || call.finds_indices()) &&
         std::max(call.source_pixels(), call.target_pixels()) <= kMostPixels &&
         (call.channels == 1 || call.channels >= kFloats);
}

void run_planes_in_lanes(const Call& call) {
  const Stacks stacks(call);
  parallel(call, stacks.count(), [&](Span share) { stacks.run(share); });
}

}  // namespace pooling
