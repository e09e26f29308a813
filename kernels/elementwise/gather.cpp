// Embeddings, indexing and other lookups.
#include "elementwise.h"
#include "walk.hpp"

namespace {

constexpr int kLast = PLAN_RANK - 1;
using Rows = Walk<kLast, 4>;

// False if an index is out of range.
template <class Cell>
KERNEL bool gather(const PlanGather& p, void* const* operands, Span rows, Span columns) {
  const i64 from_step = p.source[kLast], to_step = p.target[kLast];
  const bool one_place = !p.indices[0].strides[kLast] && !p.indices[1].strides[kLast];
  Rows at(p.sizes, {p.source, p.target, p.indices[0].strides, p.indices[1].strides}, rows.begin);
  for (i64 row = rows.begin; row < rows.end; ++row, at.advance()) {
    Cell* to = static_cast<Cell*>(operands[1]) + at[1];
    const Cell* from = nullptr;
    for (i64 i = columns.begin; i < columns.end; ++i) {
      if (!from || !one_place) {
        from = static_cast<const Cell*>(operands[0]) + at[0];
        for (int k = 0; k < 2; ++k) {
          if (!operands[2 + k]) continue;
          const PlanIndex& index = p.indices[k];
          const i64 offset = at[2 + k] + i * index.strides[kLast];
          i64 place = index.type == PLAN_INT64 ? static_cast<const i64*>(operands[2 + k])[offset]
                                               : static_cast<const int32_t*>(operands[2 + k])[offset];
          if (place < 0 && p.wraps) place += index.size;
          if (place < 0 || place >= index.size) return false;
          from += place * index.step;
        }
        if (one_place && from_step == 1 && to_step == 1) {
          std::memcpy(to + i, from + i, columns.size() * sizeof(Cell));
          break;
        }
      }
      to[i * to_step] = from[i * from_step];
    }
  }
  return true;
}

template <int Bytes>
constexpr auto kGather = gather<std::array<char, Bytes>>;

}  // namespace

int dnnl_ops_plan_gather(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const PlanGather*>(problem);
  constexpr std::array kKernels{kGather<1>, kGather<2>, kGather<4>, kGather<8>, kGather<16>};
  const auto kernel = kKernels[std::countr_zero(uint64_t(p.element_bytes))];
  const i64 rows = Rows::rows(p.sizes), columns = p.sizes[kLast];
  std::atomic<bool> is_valid = true;
  parallel(threads, rows > 1 ? rows : columns, rows * columns, [&](Span own) {
    if (!(rows > 1 ? kernel(p, operands, own, {0, columns}) : kernel(p, operands, {0, 1}, own)))
      is_valid = false;
  });
  return is_valid ? PLAN_DONE : PLAN_OUT_OF_RANGE;
}
