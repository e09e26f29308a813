#include "reduce_rows.hpp"

#include "reductions.hpp"

namespace pooling {

namespace {

template <class Op, int K, bool HasIndices>
KERNEL void reduce_rows(const RowJob& what) {
  using Lane = typename Op::Lane;
  const RowJob job = what;
  const i64 whole = job.width / Op::kWidth * Op::kWidth;
  const i64 carry = job.carry.bytes ? job.carry.as<Lane>() - job.target.as<Lane>() : 0;
  const auto in_row = iota<Lane>() < Int<Lane>(job.width - whole);
  for (i64 plane = 0; plane < job.planes; ++plane) {
    const Lane* from = job.source.as<Lane>() + plane * job.from.plane;
    Lane* to = job.target.as<Lane>() + plane * job.to.plane;
    for (i64 row = 0; row < job.rows; ++row, from += job.from.row, to += job.to.row) {
      const auto combined = [&](i64 i) {
        auto item = reduce<Op, K>([&](int t) {
          const Lane* const at = from + t * job.from.tap + i;
          return Op::mark(HasIndices ? Op::load(at, job.twin) : Op::lift(load<Vec<Lane>>(at)),
                          splat(Int<Lane>(t * job.tag_steps.tap)));
        });
        if constexpr (Op::kFindsIndices) {
          const auto tag = splat(Int<Lane>(job.tag + row * job.tag_steps.row));
          item = Op::mark(item, job.column_tags ? tag + load_indices<Lane>(job.column_tags + i) : tag);
        }
        return job.carry.bytes ? Op::combine(item, Op::load(to + carry + i, job.twin)) : item;
      };
      for (i64 i = 0; i < whole; i += Op::kWidth) Op::store(to + i, job.twin, combined(i));
      if (whole < job.width) Op::store(to + whole, job.twin, masked<Op>(in_row, combined(whole)));
    }
  }
}

template <class Op>
void clear_lanes(void* lanes, i64 twin, i64 count) {
  for (i64 i = 0; i < count; i += Op::kWidth)
    Op::store(static_cast<typename Op::Lane*>(lanes) + i, twin, Op::identity());
}

}  // namespace

RowReducer::RowReducer(const Call& call) : sums_(call.sums()) {
  with_reduction(call, [&]<class Op>(Op) {
    constexpr int kTaps = kTuned<Op> ? kMostTaps : 2;
    with_indices<kTaps>([&](auto... t) {
      ((loops_[0][t] = reduce_rows<Op, t + 1, false>), ...);
      ((loops_[1][t] = reduce_rows<Op, t + 1, Op::kFindsIndices>), ...);
    });
    most_taps_ = kTaps, clear_ = clear_lanes<Op>;
  });
}

// A few taps at a time, so that memory is read in streams.
void RowReducer::passes(RowJob& job, i64 taps) const {
  const auto& loops = loops_[job.source_has_indices];
  const i64 few = most_taps_ / 2 * 2;
  for (i64 done; taps > 0; taps -= done) {
    if (job.rows == 1 && job.carry.bytes == job.target.bytes && taps >= 2 * few) {
      RowJob many = job;  // One call, with each few taps as a row.
      many.rows = quotient(taps, few), many.to.row = 0;
      many.from.row = few * job.from.tap, many.tag_steps.row = few * job.tag_steps.tap;
      loops[few - 1](many);
      done = many.rows * few;
    } else {
      done = taps > most_taps_ ? few : taps;
      loops[done - 1](job);
    }
    job.source = job.source + done * job.from.tap, job.tag += done * job.tag_steps.tap,
    job.carry = job.target;
  }
}

void RowReducer::chain(RowJob job, Span taps, const Loader* load) const {
  if (!load) {
    job.source = job.source + taps.begin * job.from.tap, job.tag += taps.begin * job.tag_steps.tap;
    return passes(job, taps.size());
  }
  for (i64 first = taps.begin, count; first < taps.end; first += count) {
    count = (*load)(first, taps.end - first, job);
    passes(job, count);
  }
}

void RowReducer::merge(LanePointer rows, RowJob job) const {
  job.source = rows, job.from = job.to, job.tag = 0, job.tag_steps = {}, job.column_tags = nullptr;
  loops_[true][0](job);
}

void RowReducer::run(const RowJob& job, i64 taps, LanePointer spare, const Loader* load) const {
  if (taps == 0 && job.carry.bytes) {
    RowJob copy = job;
    copy.carry = {};
    return merge(job.carry, copy);
  }
  for (i64 plane = 0; taps == 0 && plane < job.planes; ++plane) {
    for (i64 row = 0; row < job.rows; ++row)
      clear(job.target + plane * job.to.plane + row * job.to.row, job.twin, job.width);
  }
  const i64 block = sums_ ? 2 * sum_block(taps) : taps;
  chain(job, {0, std::min(block, taps)}, load);
  for (i64 first = block; first < taps; first += block) {
    RowJob part = job;
    part.target = spare, part.carry = {};
    chain(part, {first, std::min(first + block, taps)}, load);
    part.target = part.carry = job.target;
    merge(spare, part);
  }
}

}  // namespace pooling
