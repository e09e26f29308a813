#include "output_writer.hpp"

#include <cmath>

namespace pooling {

// Multiplying is cheaper, and will do if the reciprocal is so close that every exact quotient stays exact.
// Otherwise the mean of ones could miss 1.
void Output::divide_by(i64 divisor) {
  const auto choose = [&]<class A>(A d) {
    divides = !call->backward && std::abs(std::fma(1 / d, d, A(-1))) >= std::numeric_limits<A>::epsilon() / 4;
    scale = divides ? d : 1 / d;
  };
  call->lane_bytes == 8 ? choose(double(divisor)) : choose(float(divisor));
}

void store_some(const Call& call, char* value, char* index, Vec<float> values, Vec<float> indices, i64 count,
                i64 lane_bytes) {
  char whole_values[VECTOR_BYTES], whole_indices[2 * VECTOR_BYTES];
  Output whole(call, whole_values, whole_indices);
  const auto put = [&]<class Op>(Op) {
    typename Op::Item item;
    item.part[Op::kParts - 1] = bit_cast<Vec<typename Op::Lane>>(indices);
    item.part[0] = bit_cast<Vec<typename Op::Lane>>(values);
    Writer<Op> writer(whole);
    writer.put(0, item), writer.close();
  };
  lane_bytes == call.lane_bytes ? with_reduction(call, put) : put(Max<float>{});
  std::memcpy(value, whole_values, count * element_bytes(call.dtype));
  if (index) std::memcpy(index, whole_indices, count * call.index_bytes);
}

}  // namespace pooling
