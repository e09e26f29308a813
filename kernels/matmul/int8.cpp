#include "int8.hpp"

#include <array>
#include <cmath>

#include "matmul.h"

namespace matmul {
namespace {

using Ints = Vec<int32_t>;

// Each adds the products of four bytes to each lane: as two sums of 16 bits, or with VNNI as one of 32.
// They are assembly because the build does not assume VNNI, and GCC would reorder the sums and spill them.
template <bool Vnni>
inline void add_products(Ints& sums, Ints unsigned_bytes, Ints signed_bytes) {
  if constexpr (!Vnni) {
    Ints products;
    asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
        : "+v"(sums), "=&v"(products)
        : "v"(unsigned_bytes), "v"(signed_bytes));
  } else if constexpr (VECTOR_BYTES == 64) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
  } else {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(unsigned_bytes), "x"(signed_bytes));
  }
}

inline Ints add_halves(Ints sums) {
#if defined(X86_AVX512)
  return Ints(_mm512_madd_epi16(__m512i(sums), _mm512_set1_epi16(1)));
#else
  return Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1)));
#endif
}

template <int Rows, int Vectors, bool Vnni>
KERNEL void multiply_tile(const Tile& tile) {
  const char *panel = static_cast<const char*>(tile.panel), *ahead = static_cast<const char*>(tile.ahead);
  const i64 apart = tile.panel_bytes, ahead_bytes = tile.ahead_step * (kPanelBlockBytes / kLine);
  const auto columns = [&](i64 step, int v) {
    return panel + v / kVectors * apart + (step * kVectors + v % kVectors) * VECTOR_BYTES;
  };
  for (i64 block = 0; block < tile.depth; ++block, panel += kPanelBlockBytes) {
    const Block* rows[Rows];
    Ints sums[Rows][Vectors];
    UNROLL for (int r = 0; r < Rows; ++r) {
      rows[r] = static_cast<const Block*>(tile.rows[r]) + block;
      UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = splat(rows[r]->start);
    }
    for (i64 at = 0; at < ahead_bytes; at += kLine)
      __builtin_prefetch(ahead + block * ahead_bytes + at, 0, 2);
    UNROLL for (i64 step = 0; step < Block::kValues / 4; ++step) {
      UNROLL for (int i = 0; i < Rows * Vectors; ++i) {
        const int r = Vectors > kVectors ? i % Rows : i / Vectors,
                  v = Vectors > kVectors ? i / Rows : i % Vectors;
        add_products<Vnni>(sums[r][v], load<Ints>(columns(step, v)),
                           splat(load<int32_t>(rows[r]->values + 4 * step)));
      }
    }
    float* to = tile.sums;
    const float* from = block ? to : tile.start;
    const i64 to_pitch = tile.sums_pitch, from_pitch = block ? to_pitch : tile.start_pitch;
    UNROLL for (int r = 0; r < Rows; ++r, to += to_pitch, from += from_pitch) {
      const Floats scale = splat(rows[r]->scale);
      UNROLL for (int v = 0; v < Vectors; ++v) {
        const Floats whole = __builtin_convertvector(Vnni ? sums[r][v] : add_halves(sums[r][v]), Floats);
        store(to + v * kWidth,
              whole * load<Floats>(columns(Block::kValues / 4, v)) * scale + get(from + v * kWidth));
      }
    }
  }
}

bool has_vnni() {
  static const bool kHas =
      VECTOR_BYTES == 64 ? __builtin_cpu_supports("avx512vnni") : __builtin_cpu_supports("avxvnni");
  return kHas;
}

// The quantizer works in 256 bits in every build, so that each gives the same values. A block takes three
// passes, each of which ends in a long wait, so several blocks go through each pass together.
struct Draft {
  union {
    float values[Block::kValues];
    __m256 x[8];  // Lanes 0, 1, 4 and 5 are the first set, and the rest are the second.
  };
  __m256 peak, power, inverse, factor;

  // The largest sum of two neighbours' magnitudes, and a power of two near it that keeps the squares in
  // range.
  void find_peak() {
    const auto magnitude = [](__m256 v) { return _mm256_andnot_ps(_mm256_set1_ps(-0.f), v); };
    peak = _mm256_set1_ps(0x1p-118f);
    UNROLL for (int i = 0; i < 8; i += 2) {
      const __m256 a = magnitude(x[i]), b = magnitude(x[i + 1]);
      peak = _mm256_max_ps(_mm256_shuffle_ps(a, b, 0x88) + _mm256_shuffle_ps(a, b, 0xdd), peak);
    }
    peak = _mm256_max_ps(peak, _mm256_permute2f128_ps(peak, peak, 1));
    peak = _mm256_max_ps(peak, _mm256_permute_ps(peak, 0x4e));
    peak = _mm256_max_ps(peak, _mm256_permute_ps(peak, 0xb1));
    power = _mm256_and_ps(_mm256_min_ps(peak, _mm256_set1_ps(0x1p126f)), _mm256_set1_ps(INFINITY));
    inverse = __m256(_mm256_sub_epi32(_mm256_set1_epi32(254 << 23), __m256i(power)));
  }

  float find_scale() {
    __m256 squares[2] = {};
    UNROLL for (int i = 0; i < 8; ++i) squares[i % 2] =
        _mm256_fmadd_ps(x[i] * inverse, x[i] * inverse, squares[i % 2]);
    __m256 sums = squares[0] + squares[1];
    sums += _mm256_permute2f128_ps(sums, sums, 1);
    sums += _mm256_permute_ps(sums, 0xb1);
    const __m256 others = _mm256_permute_ps(sums, 0x4e), length = _mm256_sqrt_ps(_mm256_max_ps(sums, others));
    // Rounding adds at most 1 to a pair, and sqrt(32) / 2 to a length.
    const __m256 unit = _mm256_max_ps(peak * inverse * (1 / 127.f), length * (1 / 178.f));
    factor = inverse / unit;
    return (unit * power + (sums + others) * 0.f)[0];
  }

  void round(bool vnni, Block& block) const {
    __m256i whole[8], sums{};
    UNROLL for (int i = 0; i < 8; ++i) whole[i] = _mm256_cvtps_epi32(x[i] * factor),
                                       sums = _mm256_add_epi32(sums, whole[i]);
    UNROLL for (int i = 0; i < 8; i += 4) {
      const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(whole[i], whole[i + 1]),
                                               _mm256_packs_epi32(whole[i + 2], whole[i + 3]));
      store(block.values + 8 * i,
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    }
    const auto four =
        Vec<uint32_t, 4>(_mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1)));
    const uint32_t first = (four[0] + four[1]) * -128, second = (four[2] + four[3]) * -128;
    block.start = vnni ? first + second : (first & 0xffff) | second << 16;
  }
};

}  // namespace

KERNEL void quantize(const float* row, const float* factors, i64 depth, Block* blocks) {
  constexpr i64 kTogether = 8;
  const bool vnni = has_vnni();
  for (i64 k = 0; k < depth; blocks += kTogether) {
    Draft drafts[kTogether];
    i64 count = 0;
    for (; count < kTogether && k < depth; k += Block::kValues) {
      const auto read = [&](i64 left) {
        UNROLL for (i64 i = 0; i < Block::kValues; i += kWidth) {
          const auto part = [&](const float* from) {
            return i < left ? get(from + k + i, left - i) : Floats{};
          };
          store(drafts[count].values + i, factors ? part(row) * part(factors) : part(row));
        }
      };
      depth - k >= Block::kValues ? read(Block::kValues) : read(depth - k);
      drafts[count++].find_peak();
    }
    for (i64 i = 0; i < count; ++i) blocks[i].scale = drafts[i].find_scale();
    for (i64 i = 0; i < count; ++i) drafts[i].round(vnni, blocks[i]);
  }
}

template <>
void multiply<Block>(const Tile& tile, i64 rows, i64 vectors) {
  static constexpr auto kTable = with_indices<4 * kRows>([](auto... i) {
    return std::array{[]<int I>(std::integral_constant<int, I>) {
      constexpr int kSome = I / 4 + 1;
      return &multiply_tile<kSome, (I & 2 ? most_panels(kSome) : 1) * kVectors, I & 1>;
    }(i)...};
  });
  kTable[(rows - 1) * 4 + 2 * (vectors > kVectors) + has_vnni()](tile);
}

}  // namespace matmul

int dnnl_ops_plan_has_vnni(void) { return matmul::has_vnni(); }

int dnnl_ops_plan_quantize(const void* problem, void* const* operands, int threads) {
  using namespace matmul;
  const i64 rows = static_cast<const i64*>(problem)[0], depth = static_cast<const i64*>(problem)[1];
  parallel(threads, rows, rows * depth, [&](Span own) {
    for (i64 row = own.begin; row < own.end; ++row)
      quantize(static_cast<const float*>(operands[0]) + row * depth, nullptr, depth,
               static_cast<Block*>(operands[1]) + row * ceil_div(depth, Block::kValues));
  });
  return PLAN_DONE;
}
