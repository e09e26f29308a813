#include "tile.hpp"

#include <array>

#include "matmul.h"
#include "simd/transpose.hpp"

namespace matmul {
namespace {

constexpr Vec<uint32_t> kUpper = Vec<uint32_t>{} + 0xffff0000;

// Pairs for a CPU that has the instruction for them. Any other takes two products in its place.
enum class NativePair : uint32_t {};
bool has_bfloat16() { return VECTOR_BYTES == 64 && __builtin_cpu_supports("avx512bf16"); }

// As assembly, each sum stays in its register. GCC would move them about, and spill some.
template <class Cell>
inline void add_product(Floats& sum, Floats a, Floats b) {
  using Bits = Vec<uint32_t>;
  if constexpr (std::is_same_v<Cell, NativePair>) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  } else if constexpr (std::is_same_v<Cell, Pair>) {
    add_product<float>(sum, Floats(Bits(a) & kUpper), Floats(Bits(b) & kUpper));
    add_product<float>(sum, Floats(Bits(a) << 16), Floats(Bits(b) << 16));
  } else {
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
}

// One vector of a panel, at the even or the odd step of a pair in depth.
template <class Cell>
Floats read_columns(const char* pair, i64 pitch, int odd, int vector) {
  if constexpr (std::is_same_v<Cell, BFloat16>) {
    auto both = load<Vec<uint32_t>>(pair + vector * VECTOR_BYTES);
    if (odd) asm("vandps %1, %0, %0" : "+v"(both) : "m"(kUpper));  // No register is free for the mask.
    return Floats(odd ? both : both << 16);
  } else {
    using Lane = std::conditional_t<sizeof(Cell) == sizeof(float), float, Cell>;
    return Cells<Lane, float>::load(reinterpret_cast<const Lane*>(pair) + odd * pitch + vector * kWidth);
  }
}

template <class Cell, int Rows, int Vectors, bool Fetches>
KERNEL void multiply_tile(const Tile& tile) {
  const float* rows[Rows];
  UNROLL for (int r = 0; r < Rows; ++r) rows[r] = static_cast<const float*>(tile.rows[r]);
  const char* panel = static_cast<const char*>(tile.panel);
  const i64 pitch = Fetches ? kColumns : tile.panel_pitch, apart = tile.panel_bytes,
            ahead_step = tile.ahead_step;
  intptr_t ahead = reinterpret_cast<intptr_t>(tile.ahead);
  for (i64 k = 0; k < tile.depth;) {
    Floats sums[Rows][Vectors] = {};
    const auto step = [&](int odd) {
      asm("" : "+r"(panel));  // Reading a pair twice is cheaper than keeping it in registers.
      const auto columns = [&](int v) {
        return read_columns<Cell>(panel + v / kVectors * apart, pitch, odd, v % kVectors);
      };
      if constexpr (Vectors > kVectors) {
        UNROLL for (int v = 0; v < Vectors; ++v) {
          UNROLL for (int r = 0; r < Rows; ++r)
              add_product<Cell>(sums[r][v], splat(rows[r][k + odd]), columns(v));
        }
      } else {
        UNROLL for (int r = 0; r < Rows; ++r) {
          UNROLL for (int v = 0; v < Vectors; ++v)
              add_product<Cell>(sums[r][v], splat(rows[r][k + odd]), columns(v));
        }
      }
    };
    const i64 end = std::min(k + kRun, tile.depth);
    for (; k < end - 1; k += 2, panel += 2 * pitch * sizeof(Cell)) {
      UNROLL for (size_t line = 0; line < Fetches * 2 * kColumns * sizeof(Cell) / kLine; ++line)
          __builtin_prefetch(reinterpret_cast<const void*>(std::exchange(ahead, ahead + ahead_step)), 0, 2);
      step(0), step(1);
    }
    if (k < end) step(0), ++k;
    float* to = tile.sums;
    const float* from = k > kRun ? to : tile.start;
    const i64 to_pitch = tile.sums_pitch, from_pitch = k > kRun ? to_pitch : tile.start_pitch;
    UNROLL for (int r = 0; r < Rows; ++r, to += to_pitch, from += from_pitch) {
      UNROLL for (int v = 0; v < Vectors; ++v) store(to + v * kWidth, get(from + v * kWidth) + sums[r][v]);
    }
  }
}

// Shapes up to kVectors are that many vectors. The next is a panel that fetches ahead, and the last is wide.
template <class Cell, int Rows, int Shape>
constexpr auto tile_of_shape() {
  constexpr int kLeast = sizeof(Cell) == sizeof(float) ? 1 : kVectors;
  constexpr int kCount =
      Shape > kVectors + 1 ? most_panels(Rows) * kVectors : std::clamp(Shape, kLeast, kVectors);
  return &multiply_tile<Cell, Rows, kCount, Shape == kVectors + 1>;
}

}  // namespace

template <class Cell>
void multiply(const Tile& tile, i64 rows, i64 vectors) {
  if constexpr (VECTOR_BYTES == 64 && std::is_same_v<Cell, Pair>) {
    if (has_bfloat16()) return multiply<NativePair>(tile, rows, vectors);
  }
  static constexpr auto kTable = with_indices<kRows*(kVectors + 2)>([](auto... i) {
    return std::array{
        tile_of_shape<Cell, decltype(i)::value % kRows + 1, decltype(i)::value / kRows + 1>()...};
  });
  const i64 shape = vectors > kVectors ? kVectors + 2 : vectors + (vectors == kVectors && tile.ahead_step);
  kTable[(shape - 1) * kRows + rows - 1](tile);
}

template void multiply<float>(const Tile&, i64, i64);
template void multiply<BFloat16>(const Tile&, i64, i64);
template void multiply<Half>(const Tile&, i64, i64);
template void multiply<Pair>(const Tile&, i64, i64);

KERNEL void pack_columns(const float* const* runs, i64 count, i64 depth, float* panel, i64 pitch) {
  for (i64 first = 0; first < count; first += kWidth) {
    cover(depth, [=](i64 k, i64 lanes) {
      Floats square[kWidth];
      UNROLL for (int i = 0; i < kWidth; ++i) square[i] =
          first + i < count && runs[first + i] ? get(runs[first + i] + k, lanes) : Floats{};
      transpose(square);
      UNROLL for (int i = 0; i < kWidth; ++i) {
        if (i < lanes) store(panel + (k + i) * pitch + first, square[i]);
      }
    });
  }
}

}  // namespace matmul

// Intel's cores take as long for the instruction as for its two products in float32.
int dnnl_ops_plan_has_fast_bfloat16(void) { return matmul::has_bfloat16() && __builtin_cpu_is("amd"); }
