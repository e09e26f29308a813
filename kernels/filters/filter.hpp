// Chooses the kernel for a correlation, and runs it tile by tile. Only staging.hpp and the last store know
// of 16-bit types: everything here is in float32 or float64.
#pragma once

#include <cfenv>

#include "staging.hpp"
#include "weighted_sum.hpp"

namespace filters {

template <class A>
class Filter {
 public:
  // `native`: the tensors hold A.
  [[gnu::noinline]] Filter(const Correlation& c, const Weights<A>& weights, bool native, bool may_factorize)
      : c_(c), tiled_(cut_into_tiles(c, sizeof(A))) {
    const auto& [depth, height, width] = c.axes;
    in_place_ = native && can_read_in_place();
    row_ = round_up(tiled_[kWidth].slots * c.pixel, kLanes<A>) + kLanes<A>;
    const i64 plane = row_ * tiled_[kHeight].slots;
    pitches_ = in_place_ ? Pitches{c.source_channel_step, depth.source_step, height.source_step}
                         : Pitches{plane * tiled_[kDepth].slots, plane, row_};
    if constexpr (std::is_same_v<A, float>) {
      if (may_factorize && passes_pay())
        if (const auto factors = factorize(c, weights)) {
          plan_passes(*factors);
          return;
        }
    }
    plan_whole_window(weights);
  }

  [[gnu::noinline]] ~Filter() = default;

  int kernel() const {
    return passes_ * DNNL_OPS_FILTER_PASSES + in_place_ * DNNL_OPS_FILTER_IN_PLACE +
           (last_.period > 0) * DNNL_OPS_FILTER_PER_LANE;
  }

  // False if a pass overflowed, which the whole window might not have.
  template <class T>
  bool run(const T* source, const T* source_end, T* target, int threads) const {
    const i64 tasks =
        c_.batch * c_.planes * tiled_[0].tiles.count * tiled_[1].tiles.count * tiled_[2].tiles.count;
    std::atomic<bool> overflowed = false;
    parallel(threads, tasks, c_.targets() * (2 + c_.inputs * c_.window() / 16), [&](Span share) {
      if (passes_ && std::fetestexcept(FE_OVERFLOW)) std::feclearexcept(FE_OVERFLOW);
      run_tasks(share, source, source_end, target + c_.target_offset);
      if (passes_ && std::fetestexcept(FE_OVERFLOW)) overflowed = true;
    });
    return !overflowed;
  }

 private:
  bool can_read_in_place() const {
    for (int a = kDepth; a <= kWidth; ++a) {
      const Axis& axis = c_.axes[a];
      if (axis.is_padded() || axis.stride * axis.spread > 1 || tiled_[a].segments.size() > 1) return false;
    }
    const Pieces& columns = tiled_[kWidth].tiles;
    return c_.has_dense_pixels() && c_.axes[kWidth].source_step == c_.pixel &&
           columns[columns.count - 1].size() * c_.pixel >= kLanes<A>;
  }

  // A pass costs its taps, and a store and a load of what it gives.
  bool passes_pay() const {
    i64 cost = 0;
    for (const Axis& axis : c_.axes) cost += axis.taps > 1 ? axis.taps + 7 : 0;
    return c_.inputs == 1 && cost < c_.window();
  }

  std::vector<Tap> columns(int a, i64 pitch) const {
    std::vector<Tap> taps = tiled_[a].taps;
    for (Tap& tap : taps) tap.slot *= pitch;
    return taps;
  }

  void plan_whole_window(const Weights<A>& weights) {
    const i64 across = c_.axes[kWidth].taps, area = c_.axes[kHeight].taps * across;
    std::vector<Tap> all;
    all.reserve(weights.taps);
    for (i64 input = 0; input < c_.inputs; ++input)
      for (const Tap& z : tiled_[kDepth].taps)
        for (const Tap& x : tiled_[kWidth].taps)
          all.push_back({input * c_.window() + z.index * area + x.index,
                         input * pitches_.input + z.slot * pitches_.plane + x.slot * c_.pixel});
    last_ = Stencil<A>(weights, c_.pixel, all, tiled_[kHeight].taps, across, pitches_.row);
  }

  void plan_passes(const std::array<Weights<A>, 3>& factors) {
    const Tap only[] = {{0, 0}};
    const bool deep = c_.axes[kDepth].taps > 1;
    passes_ = true;
    if (deep)
      depth_pass_ = Stencil<A>(factors[kDepth], c_.pixel, columns(kDepth, pitches_.plane), only, 0, 0);
    height_pass_ =
        Stencil<A>(factors[kHeight], c_.pixel, only, tiled_[kHeight].taps, 1, deep ? row_ : pitches_.row);
    last_ = Stencil<A>(factors[kWidth], c_.pixel, columns(kWidth, c_.pixel), only, 0, 0);
  }

  // One thread's memory. It starts as zeros, since lanes beyond a row are computed too.
  struct Buffer : Scratch<A> {
    [[gnu::noinline]] explicit Buffer(i64 count) : Scratch<A>(count) { std::fill_n(this->data(), count, 0); }
  };

  template <class T>
  void run_tasks(Span share, const T* source, const T* source_end, T* target) const {
    constexpr bool kNative = std::is_same_v<T, A>;
    const auto& [depth, height, width] = c_.axes;
    const bool deep = !depth_pass_.runs.empty();
    // Between passes, and before they are rounded, this many rows wait in the first-level cache.
    const i64 band = kNative && !passes_
                         ? tiled_[kHeight].tiles.size
                         : std::min(round_up(ceil_div(1024, row_), kRows), tiled_[kHeight].tiles.size);
    const Buffer staged(in_place_ ? 0 : c_.inputs * pitches_.input),
        after_depth(deep * row_ * tiled_[kHeight].slots), after_height(passes_ * row_ * band),
        unrounded(!kNative * row_ * band);
    Stager<T> stager(c_, tiled_, pitches_, source_end);

    // Tasks count through the filters of one source, then height, depth, width, source and batch.
    const i64 copies = c_.pixel == 1 ? c_.outputs : 1;
    const i64 limits[] = {copies,
                          tiled_[kHeight].tiles.count,
                          tiled_[kDepth].tiles.count,
                          tiled_[kWidth].tiles.count,
                          c_.planes / copies,
                          c_.batch};
    i64 digits[6];
    for (i64 i = 0, rest = share.begin; i < 6; rest /= limits[i++]) digits[i] = rest % limits[i];
    for (i64 task = share.begin; task < share.end; ++task) {
      const auto [copy, band_index, depth_index, column_index, group, sample] = digits;
      const Span zs = tiled_[kDepth].tiles[depth_index], ys = tiled_[kHeight].tiles[band_index],
                 xs = tiled_[kWidth].tiles[column_index];
      for (int i = 0; i < 6 && ++digits[i] == limits[i]; ++i) digits[i] = 0;

      const i64 plane = group * copies + copy, count = xs.size() * c_.pixel;
      const T* const from =
          source + sample * c_.source_batch_step + group * c_.inputs * c_.source_channel_step;
      const i64 corner = (depth.first + zs.begin * depth.stride) * depth.source_step +
                         (height.first + ys.begin * height.stride) * height.source_step +
                         (width.first + xs.begin * width.stride) * width.source_step;
      const A* tile = staged.data();
      if (in_place_)
        tile = reinterpret_cast<const A*>(from + corner);
      else if (copy == 0 || task == share.begin)
        stager.copy(from, {zs.begin, ys.begin, xs.begin}, staged.data());

      const i64 with_halo = count + tiled_[kWidth].halo() * c_.pixel;
      for (i64 z = 0; z < zs.size(); ++z) {
        Rows<const A> rows = {tile + z * pitches_.plane, pitches_.row};
        const Rows<T> to = {target + sample * c_.target_batch_step + plane * c_.target_plane_step +
                                (zs.begin + z) * depth.target_step + ys.begin * height.target_step +
                                xs.begin * c_.pixel,
                            height.target_step};
        const i64 lead = tiled_[kHeight].halo() + (in_place_ ? 2 * kRows : ys.size());
        const i64 next_source =
            corner + (z + tiled_[kDepth].halo()) * depth.source_step + lead * height.source_step;
        if (deep) {
          weighted_sum(depth_pass_, plane, rows, {after_depth.data(), row_},
                       ys.size() + tiled_[kHeight].halo(), with_halo);
          rows = {after_depth.data(), row_};
        }
        for (i64 y = 0; y < ys.size(); y += band) {
          const i64 some = std::min(band, ys.size() - y);
          const Ahead ahead = {intptr_t(from) + (next_source + y * height.source_step) * i64(sizeof(T)),
                               intptr_t(to.first) + (y + kRows) * to.pitch * i64(sizeof(T))};
          Rows<const A> terms = rows.from(y);
          if (passes_) {
            weighted_sum(height_pass_, plane, terms, {after_height.data(), row_}, some, with_halo);
            terms = {after_height.data(), row_};
          }
          if constexpr (kNative) {
            weighted_sum(last_, plane, terms, to.from(y), some, count, ahead);
          } else {
            weighted_sum(last_, plane, terms, {unrounded.data(), count}, some, count, ahead);
            const i64 joined = to.pitch == count ? some : 1;
            for (i64 i = 0; i < some; i += joined)
              store_reals(to.from(y + i).first, unrounded.data() + i * count, joined * count);
          }
        }
      }
    }
  }

  const Correlation c_;
  const std::array<TiledAxis, 3> tiled_;
  bool in_place_, passes_ = false;
  i64 row_;  // the pitch of rows in scratch memory
  Pitches pitches_;
  Stencil<A> depth_pass_, height_pass_, last_;  // Without passes, `last_` is the whole window.
};

}  // namespace filters
