// The gradient of a dense weight: for each tap of each input channel, the sum over all pixels of the input
// times the output's gradient. The gradient is packed in panels, and the input is copied plane by plane with
// its padding. A table says where each window lies in that copy.
#include <numeric>

#include "kernels.hpp"
#include "matmul/product.hpp"
#include "simd/pages.hpp"

namespace {

// A panel of so many pixels stays in the first-level cache.
constexpr i64 kMostPixels = VECTOR_BYTES == 64 ? 112 : 256;

struct Run {
  const float* planes;
  const i64* windows;
  const float* panel;  // [pixels, vectors]
  i64 pixels;
  bool first;
};

template <int Rows, int Vectors>
struct Tile {
  KERNEL static void run(const Run& run, const i64* rows, float* to) {
    const float* from[Rows];
    Floats sums[Rows][Vectors];
    UNROLL for (int r = 0; r < Rows; ++r) {
      from[r] = run.planes + rows[r];
      UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = Floats{};
        __builtin_prefetch(to + (r * Vectors + v) * kWidth, 1);
      }
    }
    const float* panel = run.panel;
    for (const i64 *window = run.windows, *end = window + run.pixels; window != end; ++window) {
      Floats grads[Vectors];
      UNROLL for (int v = 0; v < Vectors; ++v) grads[v] = get(panel), panel += kWidth;
      UNROLL for (int r = 0; r < Rows; ++r) {
        const Floats element = splat(from[r][*window]);
        UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += element * grads[v];
      }
    }
    UNROLL for (int r = 0; r < Rows; ++r) {
      UNROLL for (int v = 0; v < Vectors; ++v) store(to, run.first ? sums[r][v] : sums[r][v] + get(to)),
          to += kWidth;
    }
  }
};

class Gradient {
 public:
  Gradient(const DnnlOpsLayer& p, const float* input, const float* grad)
      : p_(p),
        inputs_(input_images(p, input)),
        grads_(output_images(p, grad)),
        taps_(taps(p)),
        terms_(p.batch * grads_.pixels),
        most_(run_length(terms_, kMostPixels)),
        boxes_(sides(p, &PlanAxis::output), most_),
        batches_(p.batch, boxes_.count > 1 ? 1 : most_ / grads_.pixels),
        padded_(round_up(p.outputs, kWidth)),
        panels_(ceil_div(p.outputs, kPanel)),
        size_(p.groups * padded_ * p.inputs * taps_),
        slices_(slice_count(terms_, batches_.count * boxes_.count, size_)),
        sums_(slices_ * size_) {}

  void run(float* to, int threads) const {
    prefer_huge_pages(sums_.data(), slices_ * size_ * sizeof(float));
    // Where slices and groups do not go round, threads share one by its inputs and its panels.
    const i64 units = slices_ * p_.groups,
              sharing = units >= 8 * threads ? 1 : threads / std::gcd<i64>(units, threads);
    const Grid grid(sharing, p_.inputs, panels_, 0.5 / taps_, 6.0 / taps_);
    const i64 parts = grid.down * grid.across;
    parallel(threads, units * parts, terms_ * size_ / kWidth, [&](Span tasks) {
      for (i64 task = tasks.begin; task < tasks.end; ++task) {
        const i64 unit = task / parts, part = task % parts;
        sum(unit / p_.groups, unit % p_.groups, share(p_.inputs, grid.down, part / grid.across),
            share(panels_, grid.across, part % grid.across));
      }
    });
    parallel(threads, p_.groups * panels_, slices_ * size_, [&](Span own) {
      for (i64 i = own.begin; i < own.end; ++i) write(i / panels_, i % panels_, to);
    });
  }

 private:
  i64 channels(i64 panel) const { return std::min(kPanel, p_.outputs - panel * kPanel); }

  // [inputs, taps, vectors]
  float* sums(i64 slice, i64 group, i64 panel) const {
    return sums_.data() + slice * size_ + (group * padded_ + panel * kPanel) * p_.inputs * taps_;
  }

  void sum(i64 slice, i64 group, Span inputs, Span panels) const {
    // An odd number of cache lines spreads the planes over the sets.
    const i64 plane = round_up(batches_.size * source_box(p_, boxes_[0]).size(), 16) | 16;
    const i64 pixels = batches_.size * boxes_[0].size();
    const Scratch<float> planes(inputs.size() * plane), panel(pixels * kPanel);
    std::fill_n(panel.data(), pixels * kPanel, 0.f);
    std::vector<i64> windows, rows;
    Box before{};
    const Span chunks = share(batches_.count * boxes_.count, slices_, slice);
    for (i64 chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      const Span images = batches_[chunk / boxes_.count];
      const Box box = boxes_[chunk % boxes_.count], read = source_box(p_, box);
      const bool is_new = chunk == chunks.begin || read.sides() != before.sides();
      if (is_new) {
        windows.clear(), rows.clear();
        for (i64 n = 0; n < batches_.size; ++n)
          add_lattice(windows, n * read.size(), box.sides(), sides(p_, &PlanAxis::stride), read.sides(), 1);
        for (i64 c = 0; c < inputs.size(); ++c)
          add_lattice(rows, c * plane, sides(p_, &PlanAxis::kernel), sides(p_, &PlanAxis::dilation),
                      read.sides(), 1);
      }
      if (needs_zeros(read, is_new ? nullptr : &before))
        std::fill_n(planes.data(), inputs.size() * plane, 0.f);
      before = read;
      for (i64 n = 0; n < images.size(); ++n) {
        for (i64 c = 0; c < inputs.size(); c += 16) {
          copy_box(inputs_[images.begin + n].at(group * p_.inputs + inputs.begin + c, 0),
                   sides(p_, &PlanAxis::input), read, {&planes[c * plane + n * read.size()], plane, 1},
                   std::min<i64>(16, inputs.size() - c));
        }
      }
      const Run run{planes.data(), windows.data(), panel.data(), images.size() * box.size(),
                    chunk == chunks.begin};
      Prefetcher ahead = look_ahead(std::min(chunk + 1, chunks.end - 1), group, inputs, panels);
      for (i64 i = panels.begin; i < panels.end; ++i) {
        const i64 vectors = ceil_div(channels(i), kWidth), width = vectors * kWidth;
        for (i64 n = 0; n < images.size(); ++n) {
          copy_matrix(grads_[images.begin + n].at(group * p_.outputs + i * kPanel,
                                                  box.start(sides(p_, &PlanAxis::output))),
                      {&panel[n * box.size() * width], 1, width}, channels(i), box.size());
        }
        float* to = sums(slice, group, i) + inputs.begin * taps_ * width;
        for (i64 row = 0, all = rows.size(), count; row < all; row += count) {
          count = tile_rows(all - row);
          ahead.fetch();
          tile_function<Tile>(count, vectors)(run, &rows[row], to + row * width);
        }
      }
    }
  }

  Prefetcher look_ahead(i64 chunk, i64 group, Span inputs, Span panels) const {
    const i64 image = batches_[chunk / boxes_.count].begin, line = p_.axes[2].input;
    const Box box = boxes_[chunk % boxes_.count], read = source_box(p_, box);
    Prefetcher ahead;
    const i64 start = std::clamp<i64>(read.start(sides(p_, &PlanAxis::input)), 0, inputs_.pixels - 1);
    ahead.add(inputs_[image].at(group * p_.inputs + inputs.begin, start), inputs.size(),
              std::min((read[1].size() - 1) * line + read[2].size(), inputs_.pixels - start));
    ahead.add(
        grads_[image].at(group * p_.outputs + panels.begin * kPanel, box.start(sides(p_, &PlanAxis::output))),
        std::min(panels.end * kPanel, p_.outputs) - panels.begin * kPanel, box.size());
    ahead.spread_over(panels.size() * ceil_div(inputs.size() * taps_, kTileRows));
    return ahead;
  }

  // Whether a box has padding where the one before, of the same size, left pixels.
  bool needs_zeros(const Box& read, const Box* before) const {
    for (int a = 0; a < 3; ++a) {
      const bool has_padding = read[a].begin < 0 || read[a].end > p_.axes[a].input;
      if (has_padding && (!before || (*before)[a].begin != read[a].begin)) return true;
    }
    return false;
  }

  void write(i64 group, i64 panel, float* to) const {
    const i64 width = round_up(channels(panel), kWidth), depth = p_.inputs * taps_;
    float* from = sums(0, group, panel);
    add_slices(from, depth * width, slices_, size_);
    to += (group * p_.outputs + panel * kPanel) * depth;
    if (!p_.channels_last) return copy_matrix({from, 1, width}, {to, depth, 1}, channels(panel), depth);
    for (i64 t = 0; t < taps_; ++t)
      copy_matrix({from + t * width, 1, taps_ * width}, {to + t * p_.inputs, depth, 1}, channels(panel),
                  p_.inputs);
  }

  const DnnlOpsLayer& p_;
  const Images<const float> inputs_, grads_;
  const i64 taps_, terms_, most_;
  const Boxes boxes_;
  const Pieces batches_;
  const i64 padded_, panels_, size_, slices_;
  const Scratch<float> sums_;
};

}  // namespace

void dense_weight_gradient(const DnnlOpsLayer& p, const float* input, const float* grad, float* to,
                           int threads) {
  Gradient(p, input, grad).run(to, threads);
}
