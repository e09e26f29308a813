// The kernels among which api.cpp chooses.
#pragma once

#include "epilogue.hpp"

using ConvolutionKernel = void(const PlanConvolution&, const float* source, const Epilogue&, int threads);
ConvolutionKernel convolve_direct, convolve_sliding, convolve_indirect, convolve_winograd, convolve_depthwise;

// Part of a depthwise layer, on the calling thread. Rows count through all images.
void depthwise_part(const PlanConvolution&, const float* source, i64 pitch, const Epilogue&, Span rows,
                    Span channels);

bool suits_sliding(const PlanConvolution&);
bool suits_indirect(const PlanConvolution&);
bool suits_winograd(const PlanConvolution&);
