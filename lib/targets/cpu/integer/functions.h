// TFLite's fixed-point functions of one byte, as lookup tables. Types are uint8 with a per-tensor encoding.
#pragma once

#include "targets/cpu/cpu.h"

namespace kiln::cpu {

/// Absent if TFLite has no integer form of the function for these encodings.
std::optional<Tensor> ActivationTable(Unary::Kind kind, const TensorType& from, const TensorType& to);
Tensor LeakyReluTable(float slope, const TensorType& from, const TensorType& to);
Tensor ClampTable(Range clamp, const TensorType& from, const TensorType& to);

/// These two are the tables of kernels::FixedPointSoftmax and kernels::FixedPointLstm.
Tensor SoftmaxTable(double input_scale);
Tensor SigmoidSamples();

}  // namespace kiln::cpu
