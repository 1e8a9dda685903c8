// Operators that combine or rank the elements along axes.
#include <cfloat>

#include "import/lengths/lengths.h"
#include "import/onnx/values.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;

// It keeps the reduced axes, with size 1.
using Reducer = Built (*)(ModelBuilder& builder, Value* x, const Ints& axes);

template <Reduce::Kind kKind>
Built Plain(ModelBuilder& builder, Value* x, const Ints& axes) {
  return axes.empty() ? x : builder.Add(Reduce{kKind, axes}, {x});
}

Built Sum(ModelBuilder& builder, const Built& x, const Ints& axes) {
  return x.ok() ? Plain<Reduce::Kind::kSum>(builder, *x, axes) : x;
}

Built L1(ModelBuilder& builder, Value* x, const Ints& axes) { return Sum(builder, Abs(builder, x), axes); }

Built SumSquare(ModelBuilder& builder, Value* x, const Ints& axes) {
  return Sum(builder, builder.Arithmetic(kMul, x, x), axes);
}

Built L2(ModelBuilder& builder, Value* x, const Ints& axes) {
  return builder.Apply(Unary::Kind::kSqrt, SumSquare(builder, x, axes));
}

Built LogSum(ModelBuilder& builder, Value* x, const Ints& axes) {
  return builder.Apply(Unary::Kind::kLog, Sum(builder, x, axes));
}

// Taking the maximum out keeps exp from overflowing. It is kept finite, since infinity less itself is NaN.
Built LogSumExp(ModelBuilder& builder, Value* x, const Ints& axes) {
  const Built peak = builder.Add(Clamp{{-FLT_MAX, FLT_MAX}}, {Plain<Reduce::Kind::kMax>(builder, x, axes)});
  KILN_ASSIGN_OR_RETURN(Value* terms, builder.Apply(Unary::Kind::kExp, builder.Arithmetic(kSub, x, peak)));
  return builder.Arithmetic(kAdd, LogSum(builder, terms, axes), peak);
}

template <Reducer kReduce, int64_t kAxesAreInputSince = 18>
Built Reduction(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(Ints given, node.IntsMovedToInput("axes", kAxesAreInputSince, 1));
  if (!node.Flag("noop_with_empty_axes") && given.empty()) given = Sequence(0, input->type().rank());
  KILN_ASSIGN_OR_RETURN(const std::set<int64_t> resolved, ResolveAxes(given, input->type().rank()));
  const Ints axes(resolved.begin(), resolved.end());
  KILN_ASSIGN_OR_RETURN(Value* reduced, kReduce(builder, input, axes));
  return node.Flag("keepdims", true) || axes.empty() ? reduced : builder.Squeeze(reduced, axes);
}

template <Reducer kReduce>
Built GlobalPool(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 2));
  return builder.AsMap(kReduce(builder, input, Sequence(2, input->type().rank())), Layout::kNchw);
}

Built GlobalLpPool(OnnxNode& node, ModelBuilder& builder) {
  const auto p = static_cast<double>(node.Int("p", 2));
  if (p < 1) return Invalid("p must be positive");
  KILN_ASSIGN_OR_RETURN(Value* powers, WithNumber(builder, kPow, builder.Apply(Unary::Kind::kAbs, node.input()), p));
  return WithNumber(builder, kPow, Sum(builder, powers, Sequence(2, powers->type().rank())), 1 / p);
}

Built Reversed(ModelBuilder& builder, Value* x, int64_t axis) {
  return x->shape()[axis] < 2 ? x : builder.Add(Slice::Reversing(x->shape(), axis), {x});
}

template <bool kLargest>
Built ArgExtreme(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(input, 0));
  const bool last = node.Flag("select_last_index");
  KILN_ASSIGN_OR_RETURN(Value* index,
                        builder.Add(TopIndices{axis, 1, kLargest}, {last ? Reversed(builder, input, axis) : input}));
  if (last) {
    const Built end = builder.ScalarLike(static_cast<double>(input->shape()[axis] - 1), index);
    KILN_ASSIGN_OR_RETURN(index, builder.Arithmetic(kSub, end, index));
  }
  return node.Flag("keepdims", true) ? index : builder.Squeeze(index, {axis});
}

Built TopK(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(input, -1));
  KILN_ASSIGN_OR_RETURN(
      const Values k,
      SizesIn(builder, node.opset() < 10 ? builder.Integer(node.Int("k", -1)) : node.input(1), "count"));
  if (k.size() != 1) return Invalid("k must be one number");
  node.Ignore("sorted");  // Without it, any order will do.
  const Built indices = TopIndicesOf(builder, input, axis, k[0], node.Flag("largest", true));
  KILN_RETURN_IF_ERROR(node.SetOutput(1, indices));
  return GatherElements(builder, input, indices, axis);
}

Built CumSum(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(Value* which, builder.ReshapeTo(node.input(1), {}));
  const bool exclusive = node.Flag("exclusive"), reverse = node.Flag("reverse");
  if (which->constant() != nullptr) {
    KILN_ASSIGN_OR_RETURN(const Ints given, builder.KnownInts(which, "axis"));
    KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(given[0], input->type().rank()));
    return CumulativeSum(builder, input, axis, exclusive, reverse);
  }
  std::vector<Value*> each(input->shape().size());
  for (int64_t axis = 0; axis < std::ssize(each); ++axis) {
    KILN_ASSIGN_OR_RETURN(each[axis], CumulativeSum(builder, input, axis, exclusive, reverse));
  }
  return builder.Add(Gather{0}, {Stack(builder, each, 0), which});
}

}  // namespace

OperatorTable ReductionOperators() {
  return {
      {"ArgMax", ArgExtreme<true>},
      {"ArgMin", ArgExtreme<false>},
      {"CumSum", CumSum},
      {"GlobalAveragePool", GlobalPool<Plain<Reduce::Kind::kMean>>},
      {"GlobalLpPool", GlobalLpPool},
      {"GlobalMaxPool", GlobalPool<Plain<Reduce::Kind::kMax>>},
      {"ReduceL1", Reduction<L1>},
      {"ReduceL2", Reduction<L2>, "Floats only."},
      {"ReduceLogSum", Reduction<LogSum>, "Floats only."},
      {"ReduceLogSumExp", Reduction<LogSumExp>, "Floats only."},
      {"ReduceMax", Reduction<Plain<Reduce::Kind::kMax>>},
      {"ReduceMean", Reduction<Plain<Reduce::Kind::kMean>>},
      {"ReduceMin", Reduction<Plain<Reduce::Kind::kMin>>},
      {"ReduceProd", Reduction<Plain<Reduce::Kind::kProduct>>},
      {"ReduceSum", Reduction<Plain<Reduce::Kind::kSum>, 13>},
      {"ReduceSumSquare", Reduction<SumSquare>},
      {"TopK", TopK},
  };
}

}  // namespace kiln::onnx_import
