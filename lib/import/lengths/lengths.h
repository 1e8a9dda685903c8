// Bounded dynamic shapes: tensors whose length along one axis depends on the data, such as a list of detections. Such a
// tensor is *open*. It is held at its capacity, the upper bound, with a scalar that gives its length. The elements
// beyond the length are don't-care. Only importers know of this: the graph that they leave has static shapes and
// ordinary ops.
//
// ModelBuilder::Add takes open operands, and so does any decomposition that never bakes a dimension into a constant.
// Operators that take or give sizes use the functions below.
#pragma once

#include "import/expression.h"

namespace kiln {

/// The error for a tensor that would have two open axes.
Status TwoAxesVary();

/// Its length along an axis, open or not, as a scalar int64.
Expr LengthOf(ModelBuilder& builder, const Built& value, int64_t axis);
/// Those of all its axes, as a vector.
Built LengthsOf(ModelBuilder& builder, Value* value);
/// The elements of an integer tensor, as scalar int64s. Each must be known now, or be made from lengths.
StatusOr<Values> SizesIn(ModelBuilder& builder, const Built& sizes, std::string_view role);
/// The number, if it is known now.
std::optional<int64_t> KnownLength(const Value* length);

/// The first `length` elements of `whole` along an axis, which has at least so many. It is open unless the length is
/// known.
Built WithLength(ModelBuilder& builder, const Built& whole, int64_t axis, const Built& length);
/// Closes an open axis: gives `size` elements along it, of which those beyond the length are `fill`, or zero.
Built Filled(ModelBuilder& builder, const Built& value, int64_t axis, int64_t size, const Built& fill = nullptr);

/// What ModelBuilder::Add does if an operand is open.
Built AddWithLengths(ModelBuilder& builder, const Op& op, const Values& operands);

/// The positions of the elements that are not zero, in the flattened tensor.
Built PositionsOfTrue(ModelBuilder& builder, const Built& mask);
/// The same as coordinates: [rank, count].
Built CoordinatesOfTrue(ModelBuilder& builder, const Built& mask);
/// TopIndices with a count that may be made from lengths.
Built TopIndicesOf(ModelBuilder& builder, const Built& value, int64_t axis, const Built& count, bool largest = true);

/// One of the sizes may be -1, for whatever is left.
Built ReshapeToSizes(ModelBuilder& builder, Value* value, Values sizes);
Built BroadcastToSizes(ModelBuilder& builder, const Built& value, const Values& sizes);
/// Python's start:end along one axis.
Built SliceToSizes(ModelBuilder& builder, const Built& value, int64_t axis, Value* start, Value* end);
/// Two amounts for each axis. `fill` is a scalar, or null for zero.
Built PadBySizes(ModelBuilder& builder, Value* value, const Values& before, const Values& after, Value* fill);
/// start, start + step and so on, up to a limit. Each operand is one number.
Built RangeToSize(ModelBuilder& builder, const Built& start, const Built& limit, const Built& step);

}  // namespace kiln
