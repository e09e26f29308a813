// Depthwise layers, a vector of channels at a time. A box of the source is copied with its padding, and
// tables say where each window and each tap lies in the copy. So one loop serves every layout, stride and
// dilation.
#include "kernels.hpp"

namespace {

constexpr int kRun = 8, kMostTaps = 9;  // the sums that a kernel keeps in registers

// Boxes whose copies stay in the second-level cache.
Boxes cut(const DnnlOpsLayer& p, Sides target, bool backward) {
  return {target, 32 * 1024 / VECTOR_BYTES / (backward ? 1 : p.axes[2].stride)};
}

// Targets that are reached by the same taps. A forward pass has one phase, and a backward pass one for each
// remainder of the stride.
struct Phase {
  std::vector<i64> windows, targets, taps, weights;
};

std::vector<Phase> phases(const DnnlOpsLayer& p, bool backward, const Box& target, const Box& source) {
  const Sides strides = sides(p, &PlanAxis::stride), ones{1, 1, 1}, kernel = sides(p, &PlanAxis::kernel);
  const Sides apart = backward ? strides : ones;
  std::vector<Phase> all;
  for (i64 index = 0; index < volume(apart); ++index) {
    const Sides first{index / (apart[1] * apart[2]), index / apart[2] % apart[1], index % apart[2]};
    Sides counts;
    for (int a = 0; a < 3; ++a) counts[a] = ceil_div(std::max<i64>(target[a].size() - first[a], 0), apart[a]);
    if (!volume(counts)) continue;
    Phase& phase = all.emplace_back();
    add_lattice(phase.windows, 0, counts, backward ? ones : strides, source.sides(), kWidth);
    const i64 corner = (first[0] * target[1].size() + first[1]) * target[2].size() + first[2];
    add_lattice(phase.targets, corner, counts, apart, target.sides(), kWidth);
    for (auto* table : {&phase.windows, &phase.targets})
      table->resize(round_up(table->size(), kRun), table->back());
    for (i64 t = 0; t < volume(kernel); ++t) {
      const Sides tap{t / (kernel[1] * kernel[2]), t / kernel[2] % kernel[1], t % kernel[2]};
      i64 offset = 0;
      bool reaches = true;
      for (int a = 0; a < 3; ++a) {
        const i64 at = target[a].begin + first[a], shift = tap[a] * p.axes[a].dilation - p.axes[a].padding;
        reaches &= (at - shift) % apart[a] == 0;
        offset = offset * source[a].size() - source[a].begin;
        offset += backward ? (at - shift) / strides[a] : at * strides[a] + shift;
      }
      if (reaches) phase.taps.push_back(offset * kWidth), phase.weights.push_back(t * kWidth);
    }
  }
  return all;
}

KERNEL void sum_windows(const Phase& phase, const float* source, const float* weights, Floats bias,
                        float* to) {
  const i64 *taps = phase.taps.data(), *which = phase.weights.data(), count = phase.taps.size();
  for (size_t i = 0; i < phase.windows.size(); i += kRun) {
    const float* windows[kRun];
    Floats sums[kRun];
    UNROLL for (int r = 0; r < kRun; ++r) windows[r] = source + phase.windows[i + r], sums[r] = bias;
    for (i64 t = 0; t < count; ++t) {
      const Floats weight = get(weights + which[t]);
      UNROLL for (int r = 0; r < kRun; ++r) sums[r] += get(windows[r] + taps[t]) * weight;
    }
    const i64* targets = phase.targets.data() + i;
    UNROLL for (int r = 0; r < kRun; ++r) store(to + targets[r], sums[r]);
  }
}

template <int Taps>
KERNEL void sum_taps(const float* source, const i64* taps, const i64* windows, const float* grad, i64 count,
                     float* to) {
  const float* from[Taps];
  Floats sums[Taps];
  UNROLL for (int t = 0; t < Taps; ++t) from[t] = source + taps[t], sums[t] = Floats{};
  for (const i64* end = windows + count; windows != end; ++windows, grad += kWidth) {
    UNROLL for (int t = 0; t < Taps; ++t) sums[t] += get(from[t] + *windows) * get(grad);
  }
  UNROLL for (int t = 0; t < Taps; ++t) store(to + t * kWidth, get(to + t * kWidth) + sums[t]);
}

// A thread's copies of one box of the target and of the source that it reads.
class Stage {
 public:
  Stage(const DnnlOpsLayer& p, bool backward, const Boxes& boxes)
      : p_(p), backward_(backward), boxes_(boxes), target_(boxes[0].size() * kWidth) {
    std::fill_n(target_.data(), boxes[0].size() * kWidth, 0.f);
  }

  void move_to(i64 index) {
    if (std::exchange(index_, index) == index) return;
    box = boxes_[index], read_ = source_box(p_, box, backward_);
    phases = ::phases(p_, backward_, box, read_);
    source_.assign(read_.size(), Floats{});
  }

  const float* read(Matrix<const float> from, Sides image, i64 lanes) {
    float* copy = reinterpret_cast<float*>(source_.data());
    copy_box(from, image, read_, {copy, 1, kWidth}, lanes);
    return copy;
  }

  Matrix<float> target() const { return {target_.data(), 1, kWidth}; }

  Box box;
  std::vector<Phase> phases;

 private:
  const DnnlOpsLayer& p_;
  const bool backward_;
  const Boxes& boxes_;
  const Scratch<float> target_;
  std::vector<Floats> source_;
  Box read_;
  i64 index_ = -1;
};

}  // namespace

int pass_depthwise(const Pass& pass, int threads) {
  const DnnlOpsLayer& p = pass.p;
  const i64 vectors = ceil_div(p.groups, kWidth), count = taps(p);
  std::vector<float> weights(vectors * count * kWidth);
  for (i64 c = 0; c < p.groups; c += kWidth) {
    copy_matrix({pass.weight + c * p.output_step, p.output_step, p.tap_step},
                {&weights[c * count], 1, kWidth}, std::min(kWidth, p.groups - c), count);
  }
  if (!all_finite(weights.data(), weights.size())) return PLAN_NOT_FINITE;
  const Boxes boxes = cut(p, pass.target_sides(), pass.backward);
  const i64 each = p.batch * vectors;
  parallel(threads, boxes.count * each, each * pass.targets().pixels * (count + 16), [&](Span tasks) {
    Stage stage(p, pass.backward, boxes);
    for (i64 task = tasks.begin; task < tasks.end; ++task) {
      const i64 image = task % each / vectors, c = task % vectors * kWidth,
                lanes = std::min(kWidth, p.groups - c);
      stage.move_to(task / each);
      const float* source = stage.read(pass.sources()[image].at(c, 0), pass.source_sides(), lanes);
      const Floats bias = pass.bias ? get(pass.bias + c, lanes) : Floats{};
      for (const Phase& phase : stage.phases)
        sum_windows(phase, source, &weights[c * count], bias, stage.target().data);
      copy_matrix(stage.target(), pass.targets()[image].at(c, stage.box.start(pass.target_sides())), lanes,
                  stage.box.size());
    }
  });
  return PLAN_DONE;
}

void depthwise_weight_gradient(const DnnlOpsLayer& p, const float* input, const float* grad, float* to,
                               int threads) {
  static constexpr auto kKernels =
      with_indices<kMostTaps>([](auto... t) { return std::array{sum_taps<decltype(t)::value + 1>...}; });
  const Sides image = sides(p, &PlanAxis::output);
  const Boxes boxes = cut(p, image, false);
  const Pieces tiles(taps(p), kMostTaps);
  const i64 vectors = ceil_div(p.groups, kWidth), size = vectors * tiles.total * kWidth;
  const i64 terms = p.batch * volume(image), pieces = boxes.count * p.batch, most = run_length(terms, 256);
  const i64 slices = slice_count(terms, pieces, size);
  std::vector<float> sums(slices * size);
  parallel(threads, slices * vectors, vectors * terms * (tiles.total + 16), [&](Span tasks) {
    Stage stage(p, false, boxes);
    for (i64 slice = tasks.begin / vectors; slice * vectors < tasks.end; ++slice) {
      const Span own = share(pieces, slices, slice);
      for (i64 piece = own.begin; piece < own.end; ++piece) {
        stage.move_to(piece / p.batch);
        const Phase& phase = stage.phases[0];
        const Pieces runs(stage.box.size(), most);
        for (i64 task = std::max(tasks.begin, slice * vectors);
             task < std::min(tasks.end, (slice + 1) * vectors); ++task) {
          const i64 n = piece % p.batch, c = (task - slice * vectors) * kWidth,
                    lanes = std::min(kWidth, p.groups - c);
          const float* source =
              stage.read(input_images(p, input)[n].at(c, 0), sides(p, &PlanAxis::input), lanes);
          copy_matrix(output_images(p, grad)[n].at(c, stage.box.start(image)), stage.target(), lanes,
                      runs.total);
          for (i64 r = 0; r < runs.count; ++r) {
            for (i64 t = 0; t < tiles.count; ++t) {
              kKernels[tiles[t].size() - 1](source, &phase.taps[tiles[t].begin],
                                            &phase.windows[runs[r].begin],
                                            stage.target().at(0, runs[r].begin).data, runs[r].size(),
                                            &sums[(task * tiles.total + tiles[t].begin) * kWidth]);
            }
          }
        }
      }
    }
  });
  add_slices(sums.data(), size, slices, size);
  for (i64 c = 0; c < p.groups; c += kWidth) {
    copy_matrix({&sums[c * tiles.total], 1, kWidth}, {to + c * tiles.total, tiles.total, 1},
                std::min(kWidth, p.groups - c), tiles.total);
  }
}
