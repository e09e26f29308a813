// The few ops that need a kernel of their own.
#pragma once

#include <torch/library.h>

namespace dpcpp {

// At the device's backend key.
void register_basics(torch::Library& aten);
void register_convolutions(torch::Library& aten);
// At its backend key and at its autograd key: these replace composite kernels.
void register_composites(torch::Library& aten);

}  // namespace dpcpp
