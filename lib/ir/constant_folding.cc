// Evaluates one node on constant operands, within the graph's budget. Narrow and deferred weights stay so.
#include <algorithm>

#include "kiln/base/narrow_tensor.h"
#include "kiln/ir/evaluate.h"
#include "kiln/ir/ops.h"

namespace kiln {
namespace {

// The result of dequantising 8-bit weights, or of reshaping half-precision ones, as narrow weights.
std::optional<NarrowTensor> NarrowResult(const Node& node) {
  const Tensor& source = *node.input()->constant();
  if (node.result()->type().dtype != DType::kFloat32 || source.size() < NarrowTensor::kLeastElements)
    return std::nullopt;
  if (node.is<Convert>() && source.type().quantization && SizeOf(source.dtype()) == 1) return AsNarrow(source);
  const NarrowTensor* narrow = source.narrow();
  if (!node.is<Reshape>() || narrow == nullptr || narrow->is_integer()) return std::nullopt;
  return NarrowTensor{narrow->format, narrow->codes.ViewAs({DType::kInt16, node.result()->shape()})};
}

// The result of a node that only moves the bytes of a deferred constant, which is deferred too.
std::optional<Tensor> DeferredResult(const Node& node) {
  const Tensor& source = *node.input()->constant();
  const TensorType& type = node.result()->type();
  if (!source.origin()) return std::nullopt;
  if (node.is<Reinterpret>() || (node.is<Reshape>() && source.type().WithShape(type.shape) == type))
    return source.ViewAs(type);
  const auto* transpose = node.op().as<Transpose>();
  if (transpose == nullptr || Transposed(source.type(), transpose->permutation) != type) return std::nullopt;
  return Transposed(source, transpose->permutation);
}

}  // namespace

bool IsConstantExpression(const Node& node) {
  return !node.inputs().empty() && !node.results().empty() && !node.is<If>() && !node.is<Loop>() &&
         std::ranges::all_of(node.inputs(), [](const Value* input) { return input->constant() != nullptr; });
}

StatusOr<std::vector<Tensor>> EvaluateConstant(Graph& graph, const Node& node) {
  constexpr int64_t kMaxSteps = int64_t{1} << 31;
  constexpr int64_t kMaxGrowth = int64_t{512} << 20;
  std::vector<Tensor> operands;
  std::vector<TensorType> types;
  int64_t read = 0, made = 0;
  for (const Value* input : node.inputs()) {
    operands.push_back(*input->constant());
    types.push_back(input->type());
    read = std::max(read, input->type().byte_size());
  }
  for (const TensorType& type : node.result_types()) made += type.byte_size();
  // A step is one multiply-add, or four bytes read or written. Up to four times the operand's size does not count as
  // growth, so widening bytes to floats is free.
  const int64_t steps = std::max(node.op().Macs(types, node.result()->type()), std::max(read, made) / 4);
  const int64_t growth = made > 4 * read ? made : 0;
  if (steps > kMaxSteps - graph.folded_steps_ || growth > kMaxGrowth - graph.folded_growth_) {
    return TooLarge("folding constants is limited to 2^31 steps and 512 MiB of new values; simplify the model first");
  }
  graph.folded_steps_ += steps;
  graph.folded_growth_ += growth;
  if (const std::optional<NarrowTensor> narrow = NarrowResult(node)) {
    KILN_ASSIGN_OR_RETURN(const Tensor wide, Widen(*narrow));
    return std::vector{wide};
  }
  if (const std::optional<Tensor> deferred = DeferredResult(node)) return std::vector{*deferred};
  return node.op().Evaluate(operands, node.result_types());
}

}  // namespace kiln
