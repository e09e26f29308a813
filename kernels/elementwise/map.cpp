// Elementwise operations on any types, a short run at a time: read, compute, write.
#include <cmath>

#include "cast.hpp"
#include "walk.hpp"

namespace {

constexpr int kLast = PLAN_RANK - 1;
constexpr i64 kRun = 512;
using Rows = Walk<kLast, 4>;

// Integers wrap around, as torch's do.
template <class A>
using Wrapping = std::conditional_t<std::is_integral_v<A>, uint64_t, A>;

float divide(float a, float b) { return a / b; }
i64 divide(i64 a, i64 b) { return b == -1 ? -uint64_t(a) : a / b; }
float truncated_rest(float a, float b) { return std::fmod(a, b); }
i64 truncated_rest(i64 a, i64 b) { return b == -1 ? 0 : a % b; }

template <class A>
A floored_rest(A a, A b) {
  const A rest = truncated_rest(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

i64 floor_divide(i64 a, i64 b) { return divide(a, b) - (floored_rest(a, b) != truncated_rest(a, b)); }
float floor_divide(float a, float b) {
  if (b == 0) return a / b;
  const float rest = std::fmod(a, b), near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
  return std::floor(near) + (near - std::floor(near) > 0.5f);
}

float power(float a, float b) { return std::pow(a, b); }
i64 power(i64 a, i64 b) {
  if (b < 0) return a == 1 || a == -1 ? (b & 1 ? a : 1) : 0;
  uint64_t result = 1;
  for (uint64_t factor = a; b; b >>= 1, factor *= factor) result *= b & 1 ? factor : 1;
  return result;
}

// Leaves the results in `first`. False for an integer division by zero.
template <class A>
bool compute(i64 operation, A* __restrict first, const A* second, const A* third, i64 count) {
  using W = Wrapping<A>;
  const auto each = [=](auto f) {
    for (i64 i = 0; i < count; ++i) first[i] = f(first[i], second[i]);
    return true;
  };
  const auto can_divide = [=] { return !std::is_integral_v<A> || !std::count(second, second + count, 0); };
  switch (operation) {
    case PLAN_MAP_ADD:
      return each([](W a, W b) { return a + b; });
    case PLAN_MAP_SUBTRACT:
      return each([](W a, W b) { return a - b; });
    case PLAN_MAP_MULTIPLY:
      return each([](W a, W b) { return a * b; });
    case PLAN_MAP_DIVIDE:
      return can_divide() && each([](A a, A b) { return divide(a, b); });
    case PLAN_MAP_FLOOR_DIVIDE:
      return can_divide() && each([](A a, A b) { return floor_divide(a, b); });
    case PLAN_MAP_REMAINDER:
      return can_divide() && each([](A a, A b) { return floored_rest(a, b); });
    case PLAN_MAP_MINIMUM:
      return each([](A a, A b) { return a < b || a != a ? a : b; });
    case PLAN_MAP_MAXIMUM:
      return each([](A a, A b) { return a > b || a != a ? a : b; });
    case PLAN_MAP_POW:
      return each([](A a, A b) { return power(a, b); });
    case PLAN_MAP_ABS:
      return each([](A a, A) { return a <= 0 ? 0 - W(a) : W(a); });
    case PLAN_MAP_NEG:
      return each([](W a, W) { return -a; });
    case PLAN_MAP_EQUAL:
      return each([](A a, A b) { return a == b; });
    case PLAN_MAP_NOT_EQUAL:
      return each([](A a, A b) { return a != b; });
    case PLAN_MAP_LESS:
      return each([](A a, A b) { return a < b; });
    case PLAN_MAP_LESS_EQUAL:
      return each([](A a, A b) { return a <= b; });
    case PLAN_MAP_AND:
      return each([](A a, A b) { return (a != 0) & (b != 0); });
    case PLAN_MAP_OR:
      return each([](A a, A b) { return (a != 0) | (b != 0); });
    case PLAN_MAP_NOT:
      return each([](A a, A) { return a == 0; });
    case PLAN_MAP_WHERE:
      for (i64 i = 0; i < count; ++i) first[i] = first[i] != 0 ? second[i] : third[i];
  }
  if constexpr (std::is_floating_point_v<A>) {
    if (operation == PLAN_MAP_SIN) each([](A a, A) { return std::sin(a); });
    if (operation == PLAN_MAP_COS) each([](A a, A) { return std::cos(a); });
    if (operation == PLAN_MAP_LOG) each([](A a, A) { return std::log(a); });
  }
  return true;
}

template <class A>
void read_absent(const PlanMapOperand& operand, i64 offset, i64 count, A* values) {
  const uint64_t start = uint64_t(operand.integer) + offset, step = operand.strides[kLast];
  const auto value = [&](i64 i) -> A {
    const i64 whole = start + i * step;
    return operand.real == 0 ? A(whole) : A(operand.real + whole);
  };
  if (!step) return void(std::fill_n(values, count, value(0)));
  for (i64 i = 0; i < count; ++i) values[i] = value(i);
}

template <class A>
bool map(const PlanMap& p, void* const* operands, Pieces runs, Span tasks) {
  const int arity = p.operation == PLAN_MAP_COPY ? 1 : p.operation == PLAN_MAP_WHERE ? 3 : 2;
  alignas(64) A values[3][kRun];
  Rows at(p.sizes, {p.target, p.operands[0].strides, p.operands[1].strides, p.operands[2].strides},
          tasks.begin / runs.count);
  for (i64 task = tasks.begin, run = task % runs.count; task < tasks.end; ++task) {
    const i64 begin = runs[run].begin, count = runs[run].size();
    for (int k = 0; k < arity; ++k) {
      const PlanMapOperand& operand = p.operands[k];
      const i64 step = operand.strides[kLast], offset = at[1 + k] + begin * step;
      operands[1 + k] ? read_cells(operand.type, operands[1 + k], offset, step, count, values[k])
                      : read_absent(operand, offset, count, values[k]);
    }
    if (!compute(p.operation, values[0], values[1], values[2], count)) return false;
    write_cells(p.target_type, operands[0], at[0] + begin * p.target[kLast], p.target[kLast], count,
                values[0]);
    if (++run == runs.count) run = 0, at.advance();
  }
  return true;
}

}  // namespace

int dnnl_ops_plan_map(const void* problem, void* const* operands, int threads) {
  const auto& p = *static_cast<const PlanMap*>(problem);
  if (std::count(p.sizes, p.sizes + PLAN_RANK, 0)) return PLAN_DONE;
  const Pieces runs(p.sizes[kLast], kRun, 16);
  const i64 rows = Rows::rows(p.sizes);
  std::atomic<bool> is_valid = true;
  parallel(threads, rows * runs.count, rows * runs.total * 2, [&](Span own) {
    if (!(p.compute == PLAN_FLOAT32 ? map<float> : map<i64>)(p, operands, runs, own)) is_valid = false;
  });
  return is_valid ? PLAN_DONE : PLAN_OUT_OF_RANGE;
}
