// Padding of every mode: each output row is three runs of one input row, which is read where it lies.
#include "padding/rows.hpp"

namespace padding {
namespace {

// One run of a row, as offsets in elements.
struct Copy {
  i64 to, from, pixels, step;
};

template <class T>
inline void copy_strided(T* to, const T* from, i64 count, i64 step) {
  for (i64 i = 0; i < count; ++i) to[i] = from[i * step];
}

template <class T, class CopyRun>
inline void pad_rows(const DnnlOpsPadding& p, const T* slice, T* target, const Block& block,
                     CopyRun copy_run) {
  Copy copies[3];
  unrolled<3>([&](int r) {
    const DnnlOpsRun& run = p.width.runs[r];
    const Span o = common({run.begin, run.end}, block.columns);
    copies[r] = {o.begin * p.channels, shown_by(run, o.begin) * p.width.stride, o.size(),
                 run.step * p.width.stride};
  });
  const i64 pitch = p.width.output * p.channels, stride = p.height.stride;
  for (const DnnlOpsRun run : p.height.runs) {
    const Span rows = common({run.begin, run.end}, block.rows);
    for (i64 h = rows.begin; h < rows.end; ++h) {
      const T* const from = slice + shown_by(run, h) * stride;
      T* const to = target + h * pitch;
      unrolled<3>([&](int r) { copy_run(to + copies[r].to, from + copies[r].from, copies[r]); });
    }
  }
}

template <class T>
KERNEL void pad_block(const DnnlOpsPadding& p, const T* source, T* target, const Block& block) {
  const DnnlOpsRun* run = p.depth.runs;
  while (block.depth >= run->end) ++run;
  source += block.batch * p.batch_stride + block.plane * p.plane_stride +
            shown_by(*run, block.depth) * p.depth.stride;
  const i64 channels = p.channels, channel_stride = p.channel_stride;
  target += ((block.batch * p.planes + block.plane) * p.depth.output + block.depth) * p.height.output *
            p.width.output * channels;
  if (channels == 1) {
    return pad_rows(p, source, target, block, [](T* to, const T* from, Copy run) {
      if (run.pixels < 4 || run.step != 1) return copy_strided(to, from, run.pixels, run.step);
      copy_bytes(to, from, run.pixels * sizeof(T));
    });
  }
  pad_rows(p, source, target, block, [=](T* to, const T* from, Copy run) {
    const bool joined = channel_stride == 1 && run.step == channels && run.pixels > 0;
    const i64 count = joined ? run.pixels * channels : channels;
    for (i64 i = 0; i < (joined ? 1 : run.pixels); ++i, to += channels, from += run.step) {
      channel_stride == 1 ? copy_bytes(to, from, count * sizeof(T))
                          : copy_strided(to, from, count, channel_stride);
    }
  });
}

template <class T>
void pad_any(const DnnlOpsPadding& p, const void* source, void* target, const Block& block) {
  pad_block(p, static_cast<const T*>(source), static_cast<T*>(target), block);
}

}  // namespace

void pad_forward(const DnnlOpsPadding& p, const void* source, void* target, int threads, int bytes) {
  const auto pad = bytes == 1   ? pad_any<uint8_t>
                   : bytes == 2 ? pad_any<uint16_t>
                   : bytes == 4 ? pad_any<uint32_t>
                                : pad_any<uint64_t>;
  each_block(p, p.depth.output, p.height.output, p.width.output, threads,
             [&](const Block& block, int) { pad(p, source, target, block); });
}

}  // namespace padding
