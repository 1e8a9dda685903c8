// Splits or widens accumulations that would lose precision or overflow. Along adjacent axes the reduction kernel does
// that itself, by blocked summation.
#include "kernels/common/packing.h"
#include "targets/cpu/fusion.h"

namespace kiln::cpu {
namespace {

// mean(x) => narrow(mean(widen(x))), since the kernel sums in the elements' own type.
Match WidenIntegerMean(NodeRef<Reduce> reduce, Rewriter& rewriter) {
  const DType dtype = reduce.result()->type().Real().dtype;
  if (reduce->kind != Reduce::Kind::kMean || IsFloat(dtype) || SizeOf(dtype) == 8)
    return NoMatch("not a mean of narrow integers");
  const StatusOr<Value*> wide = rewriter.Add(Convert{DType::kInt64}, {reduce.input()});
  return rewriter.Replace(reduce, rewriter.Add(Convert{dtype}, {rewriter.Rebuild(reduce, *reduce, {wide})}));
}

// reduce(x, outer and inner axes) => reduce(reduce(x, inner axes), outer axes), where a kept axis lies between them.
Match ReduceInTwoStages(NodeRef<Reduce> reduce, Rewriter& rewriter) {
  constexpr int64_t kMostTerms = 256;
  const bool sums = reduce->kind == Reduce::Kind::kSum || reduce->kind == Reduce::Kind::kMean;
  if (!sums || reduce.input()->type().dtype != DType::kFloat32 || reduce->axes.empty())
    return NoMatch("not a sum of floats");
  const Shape& shape = reduce.input()->shape();
  std::vector<int64_t> outer = reduce->axes, inner;
  for (int64_t axis = outer.back(); !outer.empty() && (axis == outer.back() || shape[axis] == 1); --axis) {
    if (axis != outer.back()) continue;
    inner.insert(inner.begin(), axis);
    outer.pop_back();
  }
  if (ElementCount(Permute(shape, outer)) <= kMostTerms) return NoMatch("the outer sum is short");
  const StatusOr<Value*> partial = rewriter.Rebuild(reduce, Reduce{reduce->kind, inner}, {reduce.input()});
  return rewriter.Replace(reduce, rewriter.Rebuild(reduce, Reduce{reduce->kind, outer}, {partial}));
}

// a b => the sum of a[part] b[part], for a reduction so deep that it could overflow an int32 accumulator.
Match SplitDeepProduct(Node& node, Rewriter& rewriter) {
  constexpr int64_t kPartDepth = 4096;
  const NodeRef<Dense> dense(node);
  const auto is_float32 = [](const Value* value) { return value->type().dtype == DType::kFloat32; };
  if ((!dense && !node.is<MatMul>()) || !std::ranges::all_of(node.inputs(), is_float32))
    return NoMatch("not a product of floats");
  const int64_t depth = node.input()->shape().back();
  if (depth <= kernels::kMaxQuantizedDepth) return NoMatch("the sums are short");

  StatusOr<Value*> sum = nullptr;
  for (int64_t first = 0; first < depth; first += kPartDepth) {
    const auto part = [&](Value* operand, size_t axis) {
      Slice slice = Slice::Whole(operand->shape());
      slice.start[axis] = first;
      slice.shape[axis] = std::min(kPartDepth, depth - first);
      return rewriter.Add(slice, {operand});
    };
    const StatusOr<Value*> a = part(node.input(0), dense ? 1 : 2), b = part(node.input(1), 1);
    const StatusOr<Value*> product =
        dense ? rewriter.Rebuild(node, Dense{},
                                 {a, b, first == 0 ? dense.bias() : rewriter.Constant(Tensor(dense.bias()->type()))})
              : rewriter.Rebuild(node, MatMul{}, {a, b});
    sum = first == 0 ? product : rewriter.Rebuild(node, Binary{Binary::Kind::kAdd}, {sum, product});
  }
  return rewriter.Replace(node,
                          dense && !dense->clamp.is_everything() ? rewriter.Add(Clamp{dense->clamp}, {sum}) : sum);
}

bool IsOnCpu(const Node& node) { return node.device == kCpu.name; }

}  // namespace

Pass SplitDeepProducts() { return RewritePass("cpu-split-deep-products", {SplitDeepProduct}); }

Pass GuardReductions() { return RewritePass("cpu-guard-reductions", {WidenIntegerMean, ReduceInTwoStages}, IsOnCpu); }

}  // namespace kiln::cpu
