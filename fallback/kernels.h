// The device's kernels. Each serves many ops; register.cpp says which.
#pragma once

#include "fallback/values.h"

namespace dpcpp {

// Runs the CPU kernel on relabelled arguments, and relabels its results.
void run_cpu_kernel(const Op& op, c10::DispatchKeySet keys, Stack* stack);

// The same above autograd, for composite ops that choose their parts by the device.
void run_whole_on_cpu(const Op& op, c10::DispatchKeySet keys, Stack* stack);

// Autograd's own kernel, after operands on both devices have been brought to one.
void differentiate_mixed(const Op& op, c10::DispatchKeySet keys, Stack* stack);

// Casts as CPU's autocast does.
void autocast(const Op& op, c10::DispatchKeySet keys, Stack* stack);

// Faster forms of run_cpu_kernel and differentiate_mixed, if the op has one of the commonest signatures.
std::optional<c10::KernelFunction> unboxed_cpu_kernel(const Op& op);
std::optional<c10::KernelFunction> unboxed_differentiate_mixed(const Op& op);

void register_stubs();
void register_kernels();

}  // namespace dpcpp
