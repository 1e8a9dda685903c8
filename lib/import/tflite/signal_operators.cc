// Fourier transforms, and what models do with their complex results.
#include <algorithm>

#include "import/tflite/operators.h"

namespace kiln::tflite_import {
namespace {

Built ImaginaryPart(TfliteNode& node, ModelBuilder&) {
  KILN_ASSIGN_OR_RETURN(const Value* real, node.input());
  const auto found = node.model.imaginary_parts.find(real);
  return found != node.model.imaginary_parts.end() ? Built(found->second) : Invalid("its input must be complex");
}

Built RealPart(TfliteNode& node, ModelBuilder& builder) { return builder.Add(Convert{}, {node.input()}); }

// The squares overflow for parts above 1e19.
Built ComplexAbs(TfliteNode& node, ModelBuilder& builder) {
  const auto squared = [&](const Built& x) { return builder.Arithmetic(Binary::Kind::kMul, x, x); };
  return builder.Apply(Unary::Kind::kSqrt, builder.Arithmetic(Binary::Kind::kAdd, squared(node.input()),
                                                              squared(ImaginaryPart(node, builder))));
}

// Along the last two axes, of which the last gives only half its bins.
Built Rfft2d(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Ints lengths, KnownSizes(builder, node.input(1), "transform's length"));
  const int64_t rank = input->type().rank();
  if (lengths.size() != 2 || rank < 2) return Invalid("it needs two lengths, and an input of rank 2 or more");
  Shape shape = input->shape();
  shape.push_back(1);
  Built bins = FourierTransform(builder, builder.ReshapeTo(input, shape), rank - 1, lengths[1], lengths[1] / 2 + 1);
  if (lengths[0] != 1 || shape[rank - 2] != 1) bins = FourierTransform(builder, bins, rank - 2, lengths[0], lengths[0]);
  const auto part = [&](int64_t index) -> Built {
    KILN_ASSIGN_OR_RETURN(Value* one, SliceAxis(builder, bins, rank, index, 1));
    return builder.Squeeze(one, {rank});
  };
  return AsComplex(node.model, builder, part(0), part(1));
}

}  // namespace

// An operator that only moves, adds or subtracts is applied to the real and imaginary parts separately.
StatusOr<Values> ApplyToComplex(schema::BuiltinOperator code, TfliteNode& node, ModelBuilder& builder,
                                const RealOperator& apply) {
  using enum schema::BuiltinOperator;
  if (code == RFFT2D || code == COMPLEX_ABS || code == REAL || code == IMAG || code == SHAPE) return apply(node);
  constexpr schema::BuiltinOperator kPartByPart[] = {
      ADD,   CONCATENATION, EXPAND_DIMS, GATHER,  PACK,          PAD, RESHAPE,   REVERSE_V2,
      SLICE, SPLIT,         SPLIT_V,     SQUEEZE, STRIDED_SLICE, SUB, TRANSPOSE, UNPACK};
  if (std::ranges::count(kPartByPart, code) == 0) return Unsupported("it is not supported for complex numbers");
  TfliteNode imaginary = node;
  for (Value*& input : imaginary.inputs) {
    const auto found = node.model.imaginary_parts.find(input);
    if (found != node.model.imaginary_parts.end()) {
      input = found->second;
    } else if (input != nullptr && IsFloat(input->type().dtype)) {
      return Invalid("it mixes real and complex numbers");
    }
  }
  KILN_ASSIGN_OR_RETURN(Values results, apply(node));
  KILN_ASSIGN_OR_RETURN(const Values others, apply(imaginary));
  for (size_t i = 0; i < results.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(results[i], AsComplex(node.model, builder, results[i], others[i]));
  }
  return results;
}

OperatorRows SignalOperators() {
  using enum schema::BuiltinOperator;
  return {
      {COMPLEX_ABS, ComplexAbs},
      {IMAG, ImaginaryPart},
      {REAL, RealPart},
      {RFFT2D, Rfft2d, "Its result may be moved, added and subtracted, until COMPLEX_ABS, REAL or IMAG makes it real."},
  };
}

}  // namespace kiln::tflite_import
