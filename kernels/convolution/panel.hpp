// Multiplies rows of windows by one panel of weights, and writes the sums through an epilogue.
#pragma once

#include "epilogue.hpp"
#include "matmul/product.hpp"

// Hands out the memory that the next block will touch, a piece for each tile of this one to fetch.
class Lookahead {
 public:
  void add(const float* begin, i64 elements) {
    if (begin) regions_[count_++] = {intptr_t(begin), intptr_t(begin) + elements * i64(sizeof(float))};
  }
  void spread_over(i64 steps) {
    i64 bytes = 0;
    for (int i = 0; i < count_; ++i) bytes += regions_[i].size();
    step_ = std::min<i64>(bytes / steps + 4, 64);
  }
  void direct(Product& product) {
    if (at_ == count_) return;
    product.ahead = reinterpret_cast<const void*>(regions_[at_].begin), product.ahead_step = step_;
    regions_[at_].begin += step_ * product.depth;
    at_ += regions_[at_].size() <= 0;
  }

 private:
  Span regions_[3];
  int count_ = 0, at_ = 0;
  i64 step_ = 0;
};

void multiply_panel(Product product, const Epilogue& epilogue, Patch patch, Pass pass, Lookahead& lookahead);
