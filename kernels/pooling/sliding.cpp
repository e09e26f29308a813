// Large windows with a stride of 1 on one channel, in one pass over memory.
//
// Along the width, a row streams through registers, and windows of 2, 4, 8 and 16 are each made of two of the
// size before. Along the height, rows go in blocks of one window's height, and a window is a suffix of one
// block and a prefix of the next (van Herk). Neither depends on where a thread's share starts.
#include "input_reader.hpp"
#include "kernels.hpp"
#include "output_writer.hpp"
#include "reduce_rows.hpp"

namespace pooling {

namespace {

constexpr int kLevels = 4, kMostSlidingRows = 64;
constexpr i64 kRingBytes = 32 * 1024, kChunkBytes = 16 * 1024;

// Gives back the lanes that went in `By` lanes earlier.
template <class Op, int By>
struct Delay {
  using Item = typename Op::Item;
  Item last = Op::identity(), before = last;

  Item operator()(Item next) {
    const Item earlier = std::exchange(last, next);
    if constexpr (By > Op::kWidth) {
      return std::exchange(before, earlier);
    } else {
      return shuffle_items<Delayed<Op::kWidth, By>>(earlier, next);
    }
  }
};

// Each lane of the result combines the `kernel` lanes that end in its place. Level L is given windows of 2^L
// lanes, and in `rest`, those of the kernel's lower bits.
template <class Op, int L = 0>
struct TrailingWindow {
  using Item = typename Op::Item;
  // A maximum may take an element twice, so two windows of the last level that overlap will do.
  static constexpr bool kOverlaps = !Op::kSums && Op::kWidth >= 1 << kLevels;
  Delay<Op, 1 << L> own, lower;
  std::conditional_t<L == kLevels, int, TrailingWindow<Op, L + 1>> above{};

  Item operator()(Item item, Item rest, int kernel, Vec<Int<typename Op::Lane>> overlap) {
    const bool is_last = L == kLevels || (L > 1 && kernel < 2 << L);
    if constexpr (kOverlaps) {
      if (is_last) {
        const auto shift = [=](auto a, auto b) { return permute_two(a, b, overlap); };
        return Op::combine(each_part(shift, std::exchange(own.last, item), item), item);
      }
    } else if (is_last || kernel >> L & 1) {
      rest = L ? Op::combine(lower(rest), item) : item;
    }
    if constexpr (L < kLevels) {
      if (!is_last) return above(Op::combine(own(item), item), rest, kernel, overlap);
    }
    return rest;
  }
};

// Some consecutive rows of one band of columns, counted with the padding.
struct SlidingJob {
  LanePointer source;  // where the stream of the first real row starts
  i64 row_step, rows;
  Span real;         // the rows that are no padding
  i64 first_output;  // the first row that completes a window
  i64 phase;         // the first row's place in its block
  i64 index, index_step;
  int kernel_width, kernel_height;
  i64 lead, width;   // lanes of a row's stream before the first output's, and from there on
  LanePointer keep;  // all ones for the lanes of the stream that are no padding
  // Rows of `width`: a block's suffixes, the identity, and the running prefix.
  LanePointer ring;
  i64 twin;
};

template <class Op>
KERNEL void slide_rows(const SlidingJob& what, const Output& output) {
  using Lane = typename Op::Lane;
  using Index = Int<Lane>;
  const SlidingJob job = what;
  const i64 width = job.width, twin = job.twin, height = job.kernel_height;
  const i64 ahead = std::clamp<i64>(job.row_step * 4 * sizeof(Lane), kPrefetchBytes / 4, 1 << 20);
  Lane *const ring = job.ring.as<Lane>(), *const prefix = ring + (height + 1) * width;
  const auto overlap =
      iota<Lane>() + Index(Op::kWidth - job.kernel_width + std::bit_floor(unsigned(job.kernel_width)));
  Writer<Op> writer(output);
  for (i64 row = 0, phase = job.phase; row < job.rows; ++row) {
    const bool is_real = row >= job.real.begin && row < job.real.end;
    const Lane* const from = job.source.as<Lane>() + (is_real ? row - job.real.begin : 0) * job.row_step;
    auto tags = iota<Lane>() + Index(job.index + row * job.index_step);
    TrailingWindow<Op> window;
    const auto next = [&](i64 i) {
      prefetch_ahead(from + i, ahead);
      const auto keep = load<Vec<Index>>(job.keep.as<Index>() + i);
      const auto item = each_part(
          [=](auto v, auto neutral) {
            return bit_cast<Vec<Lane>>((bit_cast<Vec<Index>>(v) & keep) |
                                       (bit_cast<Vec<Index>>(neutral) & ~keep));
          },
          Op::mark(Op::lift(load<Vec<Lane>>(from + i)), tags), Op::identity());
      if constexpr (Op::kFindsIndices) tags += Op::kWidth;
      return window(item, Op::identity(), job.kernel_width, overlap);
    };
    const i64 line = row - job.first_output, start = line * writer.pitch;
    const i64 last_whole = std::max(writer.room, start + writer.width) - Op::kWidth;
    const Vec<Lane> scale = writer.scale(std::max<i64>(line, 0));
    Lane* const own = ring + phase * width;
    const Lane* const before = phase ? prefix : ring + height * width;
    for (i64 i = is_real ? -job.lead : 0; i < width; i += Op::kWidth) {
      auto item = is_real ? next(job.lead + i) : Op::identity();
      if (i < 0) continue;
      if (height > 1) {
        Op::store(own + i, twin, item);
        item = Op::combine(Op::load(before + i, twin), item);
        Op::store(prefix + i, twin, item);
        item = Op::combine(Op::load(own + width + i, twin), item);
      }
      if (line >= 0) writer.put(start + i, writer.scaled(item, scale, i), last_whole, writer.width - i);
    }
    if (++phase < height) continue;
    phase = 0;
    for (i64 at = (height - 1) * width - Op::kWidth; at >= width; at -= Op::kWidth)
      Op::store(ring + at, twin, Op::combine(Op::load(ring + at, twin), Op::load(ring + at + width, twin)));
  }
  writer.close();
}

// The planes of a call, cut into bands of columns. In one dimension, a batch is an image with a plane in each
// row.
struct Images {
  explicit Images(const Call& call)
      : flat(call.height.is_identity() && call.height.sources() == 1),
        planes(flat ? call.strides.planes_per_batch : 1),
        sources(flat ? planes : call.height.sources()),
        targets(flat ? planes : call.height.targets()),
        row_step(flat ? call.strides.plane : call.strides.row),
        bands(
            call.width.targets(),
            std::clamp<i64>(kRingBytes / (call.height.kernel() * call.lane_bytes * call.parts()), 256, 2048),
            call.lanes()) {}

  bool flat;
  i64 planes, sources, targets, row_step;  // of one image
  Pieces bands;
};

// One thread's scratch memory and tables.
class Slider {
 public:
  Slider(const Call& call, const Images& images)
      : call_(call),
        images_(images),
        reader_(call, call.lane_bytes),
        width_(round_up(images.bands.size, call.lanes())),
        lead_(round_up(call.width.kernel() - 1, call.lanes())),
        chunk_(std::max<i64>(kChunkBytes / ((lead_ + width_) * call.lane_bytes), 1)),
        twin_((call.height.kernel() + 2) * width_),
        ring_(twin_ * call.parts(), call.lane_bytes),
        keep_(lead_ + width_, call.lane_bytes),
        copy_((chunk_ + 3) * (lead_ + width_), call.lane_bytes),
        divisors_(call.has_divisors() ? width_ + chunk_ : 0, call.lane_bytes) {
    RowReducer(call).clear(ring_, twin_, twin_);
    with_reduction(call, [&]<class Op>(Op) {
      if constexpr (kTuned<Op>) slide_ = slide_rows<Op>;
    });
  }

  void run(i64 image, i64 band, Span targets) {
    if (band != std::exchange(band_, band)) select_band();
    const i64 kernel = call_.height.kernel(), top = call_.height.reach({0, 1}).begin;
    const i64 first_plane = image * images_.planes, pitch = call_.width.targets();
    const i64 index_step = images_.flat ? 0 : call_.width.sources();
    for (i64 first = targets.begin, end = targets.end + kernel - 1; first < end; first += chunk_) {
      const i64 rows = std::min(chunk_, end - first), row = first + top;
      const Span real{std::clamp<i64>(-row, 0, rows), std::clamp<i64>(images_.sources - row, 0, rows)};
      SlidingJob job{{},
                     0,
                     rows,
                     real,
                     std::max<i64>(targets.begin + kernel - 1 - first, 0),
                     first % kernel,
                     row * index_step + stream_,
                     index_step,
                     int(call_.width.kernel()),
                     int(kernel),
                     lead_,
                     width_,
                     keep_,
                     ring_,
                     twin_};
      find_rows(call_.plane_start(first_plane) + (row + real.begin) * images_.row_step, real.size(), job);

      const i64 target = std::max(first - kernel + 1, targets.begin);
      Output output = output_;
      output.skip((image * images_.targets + target) * pitch + column_);
      output.pitch = pitch, output.width = images_.bands.size;
      output.room = images_.bands.count == 1 ? (targets.end - target) * pitch : 0;
      if (call_.has_divisors()) {
        output.column_divisors = divisors_, output.row_divisors = divisors_ + width_;
        for (i64 i = 0; i < rows; ++i)
          output.row_divisors.set_real(
              i, call_.height.divisor(std::min(target + i, call_.height.targets() - 1)));
      }
      slide_(job, output);
    }
  }

 private:
  // The last band overlaps the one before, so that all are whole vectors.
  void select_band() {
    const Axis& axis = call_.width;
    column_ = std::min(band_ * images_.bands.size, axis.targets() - images_.bands.size);
    const Span reach = axis.reach({column_, column_ + images_.bands.size});
    columns_ = axis.real(reach), stream_ = reach.begin + axis.kernel() - 1 - lead_;
    const i64 first = columns_.begin - stream_;
    std::memset(keep_.bytes, 0, (lead_ + width_) * keep_.size);
    std::memset((keep_ + first).bytes, -1, columns_.size() * keep_.size);
    for (i64 i = 0; call_.has_divisors() && i < width_; ++i)
      divisors_.set_real(i, axis.divisor(std::min(column_ + i, axis.targets() - 1)));
  }

  // In place if the streams stay within the source, and otherwise in a copy.
  void find_rows(i64 start, i64 count, SlidingJob& job) const {
    const i64 first = start + stream_, end = first + (count - 1) * images_.row_step + lead_ + width_;
    if (count && reader_.holds_lanes() && call_.has_dense_rows() && first >= 0 &&
        end <= call_.source_extent) {
      job.source = reader_.in_place(first), job.row_step = images_.row_step;
      return;
    }
    const LanePointer copy = copy_ + lead_ + width_;
    const InputReader::Extent columns{columns_.size(), call_.strides.pixel};
    reader_.read(start + columns_.begin * columns.stride, {{count, images_.row_step}, columns}, copy);
    job.source = copy + (stream_ - columns_.begin), job.row_step = columns.count;
  }

  const Call& call_;
  const Images& images_;
  const InputReader reader_;
  const Output output_{call_};
  const i64 width_, lead_, chunk_, twin_;
  const LaneScratch ring_, keep_, copy_, divisors_;
  void (*slide_)(const SlidingJob&, const Output&) = nullptr;
  i64 band_ = -1, column_ = 0;  // The column is the band's first output.
  i64 stream_ = 0;              // the source's column at which a row's stream starts
  Span columns_{};              // of the source, that the band's windows hold
};

}  // namespace

bool takes_sliding(const Call& call) {
  const auto slides = [](const Axis& axis) { return axis.slides() && axis.extent() == axis.kernel(); };
  return kSpecialKernels && call.lane_bytes < 8 && call.channels == 1 && !call.weighted() &&
         call.depth.is_identity() && call.depth.sources() == 1 && slides(call.height) && slides(call.width) &&
         call.height.kernel() <= kMostSlidingRows && call.width.kernel() >= 4 &&
         call.width.kernel() < 2 << kLevels && 2 * call.lanes() >= 1 << kLevels;
}

void run_sliding(const Call& call) {
  const Images images(call);
  parallel(call, call.planes / images.planes * images.bands.count * images.targets, [&](Span share) {
    Slider slider(call, images);
    for (i64 task = share.begin, end; task < share.end; task = end) {
      const i64 strip = quotient(task, images.targets), first = strip * images.targets;
      end = std::min(first + images.targets, share.end);
      slider.run(strip / images.bands.count, strip % images.bands.count, {task - first, end - first});
    }
  });
}

}  // namespace pooling
