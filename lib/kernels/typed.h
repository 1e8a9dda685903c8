// Kernels for every element type. They serve indices, masks, shapes and float64, which are small or rare, so they are
// plain scalar code that is compiled once for all instruction sets.
#pragma once

#include <cstdint>

#include "kernels/params.h"

namespace kiln::kernels {

constexpr int SizeOf(Element element) {
  return element == Element::kInt64 || element == Element::kFloat64   ? 8
         : element == Element::kInt16                                 ? 2
         : element == Element::kFloat32 || element == Element::kInt32 ? 4
                                                                      : 1;
}

/// Wraps on overflow. False if a divisor is zero.
bool IntegerBinary(const TypedParams<BinaryOp>& params, const void* a, const void* b, void* output);
void IntegerReduce(const ReduceParams& params, const void* input, void* output);
void Float64Binary(const TypedParams<BinaryOp>& params, const double* a, const double* b, double* output);
/// It has no clamp.
void Float64Unary(const UnaryParams& params, const double* input, double* output);
void Float64Reduce(const ReduceParams& params, const double* input, double* output);
void Float64MatMul(const MatMulParams& params, const double* a, const double* b, double* output);
void Compare(const TypedParams<CompareOp>& params, const void* a, const void* b, uint8_t* output);
void MaskedCopy(const MaskedCopyParams& params, const uint8_t* mask, const uint8_t* input, uint8_t* output);

/// From float to an integer it drops the fraction and saturates, with NaN as 0.
void Cast(const CastParams& params, const void* input, void* output);
void DequantizeAlongAxis(const ScaleParams& params, const void* input, const float* scales, const int32_t* zero_points,
                         float* output);
void QuantizeAlongAxis(const ScaleParams& params, const float* input, const float* scales, const int32_t* zero_points,
                       void* output);
/// Any function of a byte. May run in place.
void LookUp(int32_t count, const uint8_t* input, const uint8_t* table, uint8_t* output);

/// A negative index counts from the end. False if one is outside the axis.
bool Gather(const GatherParams& params, const uint8_t* input, const void* indices, uint8_t* output);
void TopIndices(const TopIndicesParams& params, const void* input, int64_t* output);

}  // namespace kiln::kernels
