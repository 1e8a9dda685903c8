// Small steps that operators of several kinds share. Each passes a failed operand on.
#pragma once

#include "import/expression.h"
#include "import/onnx/node.h"

namespace kiln::onnx_import {

/// The integers from `first` up to but not including `end`.
Ints Sequence(int64_t first, int64_t end);

template <class T>
Tensor Vector(const std::vector<T>& values) {
  return Tensor::Of<T>({std::ssize(values)}, values);
}

inline DType RealType(const Value* value) { return value->type().Real().dtype; }
inline bool IsFloat(const Value* value) { return IsFloat(RealType(value)); }

/// The real values of a tensor, as float32.
std::vector<float> RealValues(const Tensor& tensor);

/// value `kind` number. Adding 0 or scaling by 1 adds no node.
Built WithNumber(ModelBuilder& builder, Binary::Kind kind, const Built& value, double number);
/// value + bias. `bias` may be null.
Expr WithBias(ModelBuilder& builder, const Built& value, Value* bias);
/// For integers too.
Built Abs(ModelBuilder& builder, Value* value);

/// Moves the last axis to place 1, and back.
Built ChannelsFirst(ModelBuilder& builder, const Built& value);
Built ChannelsLast(ModelBuilder& builder, const Built& value);

/// The indices 0, 1, 2... in place of a classifier's string labels. The user is told.
Value* NumberedLabels(ModelBuilder& builder, const std::vector<std::string>& labels);

/// result[index] = data[index with indices[index] in place of its entry for `axis`].
Built GatherElements(ModelBuilder& builder, const Built& data, const Built& indices, int64_t axis);
/// Where those elements lie in the flattened data.
Built ElementOffsets(ModelBuilder& builder, const Built& data, const Built& indices, int64_t axis);

}  // namespace kiln::onnx_import
