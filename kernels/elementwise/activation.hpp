// Activations. Each gives NaN for NaN, as PyTorch's do.
#pragma once

#include "elementwise.h"
#include "functions.hpp"

// Maps `rows` runs of `count` elements in place, and then adds `residual` to them, if there is one.
void activate(const PlanActivation& activation, float* data, i64 pitch, i64 rows, i64 count,
              const float* residual = nullptr, i64 residual_pitch = 0);
