// Converts runs of any type and stride to and from the two types that generic steps compute in.
#pragma once

#include "elementwise.h"
#include "simd/vector.hpp"

// `offset` and `stride` count cells of `type`.
template <class A>
void read_cells(i64 type, const void* cells, i64 offset, i64 stride, i64 count, A* values);
template <class A>
void write_cells(i64 type, void* cells, i64 offset, i64 stride, i64 count, const A* values);
