// Runs a pass on the kernels of plans. They want packed weights and channels last, so the weight is packed on
// each call, and contiguous images go through a copy that is small enough to stay in the cache.
#include <string_view>

#include "kernels.hpp"
#include "matmul/product.hpp"
#include "simd/pages.hpp"

namespace {

constexpr i64 kSlack = 64;  // Steps read whole vectors past the end of a constant.
// A chunk's source and target together, and the pixels that repay a walk over large weights.
constexpr i64 kChunkElements = 48 * 1024, kChunkPixels = 960;

class Planned {
 public:
  explicit Planned(const Pass& pass)
      : pass_(pass),
        p_(pass.p),
        taps_(taps(p_)),
        // Without a stride, backward is a convolution with the window turned round.
        scatters_(pass.backward && volume(sides(p_, &PlanAxis::stride)) > 1),
        inputs_(pass.backward ? p_.outputs : p_.inputs),
        outputs_(pass.backward ? p_.inputs : p_.outputs),
        packed_size_(p_.groups * taps_ * (is_depthwise(p_) ? 1 : inputs_ * round_up(outputs_, kWidth))),
        packed_(packed_size_ + kSlack),
        scale_(p_.groups * outputs_ + kSlack, 1.f),
        shift_(scale_.size()) {
    if (pass.bias) std::copy_n(pass.bias, p_.groups * outputs_, shift_.data());
  }

  int run(int threads) {
    if (!pack(threads)) return PLAN_NOT_FINITE;
    PlanConvolution whole = problem();
    const std::vector<float> profile = winograd_profile(whole);
    if (!profile.empty()) whole.profile = profile.data();
    if (p_.channels_last || pass_.sources().pixels * pass_.targets().pixels == 1)
      return step(whole, pass_.source, pass_.target, threads);
    in_chunks(whole, threads);
    return PLAN_DONE;
  }

 private:
  bool pack(int threads) {
    prefer_huge_pages(packed_.data(), packed_size_ * sizeof(float));
    std::fill_n(packed_.data() + packed_size_, kSlack, 0.f);
    if (is_depthwise(p_)) {
      copy_matrix({pass_.weight, p_.output_step, p_.tap_step}, by_tap(packed_.data(), p_.groups), p_.groups,
                  taps_);
      return all_finite(packed_.data(), packed_size_);
    }
    const i64 panels = ceil_div(outputs_, kPanel);
    std::atomic<bool> is_finite = true;
    parallel(threads, p_.groups * panels, packed_size_, [&](Span own) {
      for (i64 i = own.begin; i < own.end; ++i)
        if (!pack_panel(i / panels, i % panels * kPanel)) is_finite = false;
    });
    return is_finite;
  }

  // Where the taps go, which lie `step` apart.
  Matrix<float> by_tap(float* first, i64 step) const {
    if (pass_.backward && !scatters_) return {first + (taps_ - 1) * step, 1, -step};
    return {first, 1, step};
  }

  bool pack_panel(i64 group, i64 first) const {
    const i64 count = std::min(kPanel, outputs_ - first), width = round_up(count, kWidth);
    const i64 output_step = pass_.backward ? p_.input_step : p_.output_step;
    const i64 input_step = pass_.backward ? p_.output_step : p_.input_step;
    const float* from = pass_.weight + group * p_.outputs * p_.output_step + first * output_step;
    float* panel = packed_.data() + (group * round_up(outputs_, kWidth) + first) * taps_ * inputs_;
    if (count < width) std::fill_n(panel, taps_ * inputs_ * width, 0.f);
    const Matrix<float> to = by_tap(panel, inputs_ * width);
    if (p_.tap_step == 1 && taps_ > 1) {
      for (i64 i = 0; i < inputs_; ++i)
        copy_matrix({from + i * input_step, output_step, 1}, {to.data + i * width, 1, to.pixel}, count,
                    taps_);
    } else {
      for (i64 t = 0; t < taps_; ++t)
        copy_matrix({from + t * p_.tap_step, output_step, input_step}, {to.at(0, t).data, 1, width}, count,
                    inputs_);
    }
    return all_finite(panel, taps_ * inputs_ * width);
  }

  PlanConvolution problem() const {
    const auto along = [&](PlanAxis axis) {
      if (pass_.backward) std::swap(axis.input, axis.output);
      if (pass_.backward && !scatters_) axis.padding = (axis.kernel - 1) * axis.dilation - axis.padding;
      return axis;
    };
    PlanConvolution plan{};
    plan.batch = p_.batch, plan.source_pitch = p_.groups * inputs_, plan.target_pitch = p_.groups * outputs_;
    plan.depth = along(p_.axes[0]), plan.height = along(p_.axes[1]), plan.width = along(p_.axes[2]);
    plan.groups = p_.groups, plan.inputs = inputs_, plan.outputs = outputs_, plan.weights = packed_.data();
    plan.epilogue.scale = scale_.data(), plan.epilogue.shift = shift_.data();
    plan.epilogue.activation = {PLAN_CLAMP, -INFINITY, INFINITY};
    return plan;
  }

  // Empty unless the shapes and the weights allow Winograd's method.
  std::vector<float> winograd_profile(PlanConvolution plan) const {
    std::vector<float> profile(dnnl_ops_plan_profile_size(inputs_, plan.depth.kernel));
    plan.profile = profile.data();
    const bool suits = !scatters_ && std::string_view(dnnl_ops_plan_convolution_kernel(&plan)) == "winograd";
    if (!suits || !dnnl_ops_plan_profile(plan.weights, inputs_, outputs_, plan.depth.kernel, profile.data()))
      return {};
    return profile;
  }

  int step(const PlanConvolution& plan, const float* source, float* target, int threads) const {
    void* const operands[] = {const_cast<float*>(source), target, nullptr};
    return (scatters_ ? dnnl_ops_plan_transposed_convolution : dnnl_ops_plan_convolution)(&plan, operands,
                                                                                          threads);
  }

  // A chunk is some whole images, or a band of one along its first long axis.
  void in_chunks(const PlanConvolution& whole, int threads) const {
    const Sides image = pass_.target_sides();
    const int axis = image[0] > 1 ? 0 : image[1] > 1 ? 1 : 2;
    const i64 pixels = volume(image), line = pixels / image[axis];
    const i64 elements = whole.source_pitch * pass_.sources().pixels + whole.target_pitch * pixels;
    const i64 most = std::max(kChunkElements * pixels / elements, std::min(kChunkPixels, packed_size_ / 32));
    // A band is whole tiles of Winograd's, and long beside the rows that it shares with its neighbours.
    const i64 overlap = (p_.axes[axis].kernel - 1) * p_.axes[axis].dilation;
    const bool is_one_run =
        std::all_of(p_.axes, p_.axes + axis, [](auto& a) { return a.input * a.output == 1; });
    const Pieces bands(image[axis], is_one_run ? std::max(most / line, 2 * overlap) : image[axis], 4);
    const Pieces batches(p_.batch, bands.count > 1 ? 1 : most / pixels);
    const auto convolve = [&](Span chunks, int team) {
      std::unique_ptr<Scratch<float>> memory;
      for (i64 i = chunks.begin, capacity = 0; i < chunks.end; ++i) {
        const Chunk chunk = cut(whole, batches[i / bands.count], axis, bands[i % bands.count]);
        const i64 source_size = round_up(chunk.plan.batch * chunk.source.size() * whole.source_pitch, 16);
        const i64 size = source_size + chunk.plan.batch * chunk.target.size() * whole.target_pitch;
        if (size > capacity) memory = std::make_unique<Scratch<float>>(capacity = size + size / 8);
        run(chunk, memory->data(), memory->data() + source_size, team);
      }
    };
    // Each thread takes whole chunks, and all threads share each of those that are left.
    const i64 count = batches.count * bands.count,
              whole_ones = count >= 16 * threads ? count : count / threads * threads;
    if (whole_ones)
      parallel(threads, whole_ones, p_.batch * elements + packed_size_, [&](Span own) { convolve(own, 1); });
    convolve({whole_ones, count}, threads);
  }

  struct Chunk {
    PlanConvolution plan;
    i64 first_image;
    Span source, target;  // the pixels of each image
  };

  Chunk cut(PlanConvolution plan, Span images, int a, Span band) const {
    PlanAxis& axis = a == 0 ? plan.depth : a == 1 ? plan.height : plan.width;
    const i64 source_line = pass_.sources().pixels / axis.input,
              target_line = pass_.targets().pixels / axis.output;
    Span read{0, axis.input};
    if (band.size() < axis.output) {
      read = scatters_ ? outputs_of(axis, band) : inputs_of(axis, band);
      read.begin = std::clamp<i64>(read.begin, 0, axis.input - 1);
      read.end = std::clamp(read.end, read.begin + 1, axis.input);
      axis.padding +=
          scatters_ ? band.begin - read.begin * axis.stride : read.begin - band.begin * axis.stride;
    }
    axis.input = read.size(), axis.output = band.size(), plan.batch = images.size();
    return {plan,
            images.begin,
            {read.begin * source_line, read.end * source_line},
            {band.begin * target_line, band.end * target_line}};
  }

  void run(const Chunk& chunk, float* source, float* target, int threads) const {
    const PlanConvolution& plan = chunk.plan;
    const auto copy = [&](Span pixels, i64 channels, auto each) {
      const i64 count = pixels.size(), all = plan.batch * count;
      parallel(threads, all, all * channels, [&](Span own) {
        for (i64 at = own.begin, size; at < own.end; at += size) {
          size = std::min(count - at % count, own.end - at);
          each(chunk.first_image + at / count, pixels.begin + at % count, at * channels, channels, size);
        }
      });
    };
    copy(chunk.source, plan.source_pitch, [&](i64 image, i64 pixel, i64 at, i64 channels, i64 size) {
      copy_matrix(pass_.sources()[image].at(0, pixel), {source + at, 1, channels}, channels, size);
    });
    step(plan, source, target, threads);
    copy(chunk.target, plan.target_pitch, [&](i64 image, i64 pixel, i64 at, i64 channels, i64 size) {
      copy_matrix({target + at, 1, channels}, pass_.targets()[image].at(0, pixel), channels, size);
    });
  }

  const Pass& pass_;
  const DnnlOpsLayer& p_;
  const i64 taps_;
  const bool scatters_;
  const i64 inputs_, outputs_, packed_size_;
  const Scratch<float> packed_;
  std::vector<float> scale_, shift_;
};

}  // namespace

int pass_by_plan(const Pass& pass, int threads) { return Planned(pass).run(threads); }
