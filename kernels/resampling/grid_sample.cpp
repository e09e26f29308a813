// Cuts the output's places into blocks, whose patches stay in the cache while each channel is sampled.
#include "simd/pages.hpp"
#include "stencil.hpp"

namespace resampling {
namespace {

// One thread's memory for a block.
class Sampler {
 public:
  Sampler(const DnnlOpsGridSample& problem, i64 most_places)
      : problem_(problem),
        takes_patches_(takes_patches(problem)),
        vectors_(ceil_div(most_places, problem.dtype == DNNL_OPS_F64 ? kLanes<double> : kLanes<float>)),
        memory_(vectors_ * (3 * VECTOR_BYTES + sizeof(Patch<float>) + sizeof(Stencil<float>))),
        coordinates_{memory_.data(),
                     vectors_ * (problem.dtype == DNNL_OPS_F64 ? kLanes<double> : kLanes<float>)},
        patches_(memory_.data() + vectors_ * 3 * VECTOR_BYTES),
        stencils_(patches_ + vectors_ * sizeof(Patch<float>)) {
    std::memset(memory_.data(), 0, vectors_ * 3 * VECTOR_BYTES);
  }

  void read(const void* grid, Span places) {
    coordinates_.places = places.size();
    read_coordinates(problem_, grid, places.begin, coordinates_);
    if (takes_patches_) at_border_ = place_patches(problem_, coordinates_, patches_);
    has_stencils_ = false;
  }

  // Finds how far the taps move in the input from one place to another.
  void look_ahead(const void* grid, i64 place, i64 later) {
    with_float_type(problem_.dtype, [&]<class T>(T) {
      Real<T> both[3][2];
      read_coordinates(problem_, grid, place, {&both[0][0], 2, 1});
      read_coordinates(problem_, grid, later, {&both[0][1], 2, 1});
      ahead_ = 0;
      for (int axis = 0; axis < problem_.rank; ++axis) {
        const float move = (both[axis][1] - both[axis][0]) * problem_.sizes[4 - axis] / 2;
        if (std::abs(move) < 64) ahead_ += i64(move + std::copysign(0.5f, move)) * problem_.strides[4 - axis];
      }
    });
  }

  void sample(const void* source, void* target) {
    const Block block{source, target, coordinates_.places, ahead_};
    if (takes_patches_ && apply_patches(problem_, patches_, at_border_, block)) return;
    if (!std::exchange(has_stencils_, true)) place_stencils(problem_, coordinates_, stencils_);
    apply_stencils(problem_, stencils_, block);
  }

 private:
  const DnnlOpsGridSample& problem_;
  const bool takes_patches_;
  const i64 vectors_;
  const Scratch<char> memory_;
  Coordinates coordinates_;
  char *const patches_, *const stencils_;
  i64 ahead_ = 0;
  bool at_border_ = false, has_stencils_ = false;
};

void sample_blocks(const DnnlOpsGridSample& given, const char* source, char* target, const char* grid,
                   int threads) {
  const DnnlOpsGridSample problem = with_joined_rows(given);
  const i64 lead = 5 * given.outputs[2];  // the places by which prefetching is ahead
  const i64 bytes = bytes_of(problem.dtype), batch = problem.sizes[0], channels = problem.sizes[1];
  const i64 places = places_of(problem), elements = batch * channels * places;
  const i64 sharing = problem.grid_strides[0] ? 1 : batch;  // the samples that have one grid
  const i64 grids = batch / sharing;
  // With many channels, a longer block uses more of each line that it fetches.
  const i64 most = channels * sharing > 4 && places * grids > 8 * 1024 ? 1024 : 256;
  const Pieces blocks(places, most, 16);
  prefer_huge_pages(target, elements * bytes);
  parallel(
      threads, grids * blocks.count, elements * problem.rank * taps_on_an_axis(problem.mode),
      [&](Span share) {
        Sampler sampler(problem, blocks.size);
        for (i64 task = share.begin; task < share.end; ++task) {
          const i64 first = quotient(task, blocks.count);
          const Span block = blocks[task - first * blocks.count];
          const char* const own_grid = grid + first * problem.grid_strides[0] * bytes;
          sampler.read(own_grid, block);
          if ((task == share.begin || block.begin / blocks.size % 16 == 0) && block.begin + lead < places)
            sampler.look_ahead(own_grid, block.begin, block.begin + lead);
          for (i64 n = first; n < first + sharing; ++n)
            sampler.sample(source + n * problem.strides[0] * bytes,
                           target + (n * channels * places + block.begin) * bytes);
        }
      });
}

}  // namespace
}  // namespace resampling

int dnnl_ops_grid_sample(const DnnlOpsGridSample* problem, const void* source, void* target, const void* grid,
                         int threads) {
  try {
    resampling::sample_blocks(*problem, static_cast<const char*>(source), static_cast<char*>(target),
                              static_cast<const char*>(grid), threads);
  } catch (const std::bad_alloc&) {
    return 1;
  }
  return 0;
}
