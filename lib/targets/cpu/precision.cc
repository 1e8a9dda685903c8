// Type legalisation: leaves each step with one kind of number, either floats or uint8 with a per-tensor encoding.
#include "targets/cpu/fusion.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {
namespace {

bool IsSignedBytes(const TensorType& type) { return IsBytes(type) && type.dtype == DType::kInt8; }

// Another device's nodes keep what they were given. Conversions have no device yet.
bool TakesUnsigned(const Node& node) {
  return !node.op().info().sees_stored_values && (node.device.empty() || node.device == kCpu.name);
}

Status MakeUnsigned(Graph& graph, Value* value) {
  const TensorType stored = value->type();
  const TensorType wanted = AsUnsigned(stored);
  const bool recoded = TakesUnsigned(value->producer());
  if (recoded) KILN_RETURN_IF_ERROR(graph.SetEncoding(value, wanted.dtype, wanted.quantization));

  std::vector<Use> mismatched;
  for (const Use use : value->uses()) {
    const bool is_parameter = use.node->op().info().has_weights && (use.index == 1 || use.index == 2);
    if ((TakesUnsigned(*use.node) && !is_parameter) != recoded) mismatched.push_back(use);
  }
  if (mismatched.empty()) return OkStatus();
  const TensorType& type = recoded ? stored : wanted;
  KILN_ASSIGN_OR_RETURN(Value* other, graph.Add(Convert{}, {value}, value->producer().name));
  KILN_RETURN_IF_ERROR(graph.SetEncoding(other, type.dtype, type.quantization));
  for (const Use use : mismatched) graph.SetInput(use, other);
  return OkStatus();
}

// A layer or epilogue op that mixes floats and bytes, as when fusion was not possible, runs in float.
Match RunInFloat(Node& node, Rewriter& rewriter) {
  const bool is_layer = node.is<ConvNhwc>() || node.is<DenseLayer>();
  const bool is_epilogue_op = node.device == kCpu.name && (node.is<Clamp>() || node.is<Unary>() || node.is<Binary>());
  if (!is_layer && !is_epilogue_op) return NoMatch("no part of a layer");
  const auto differs = [&](size_t i) { return IsBytes(node.input(i)->type()) != IsBytes(node.result()->type()); };
  if (std::ranges::none_of(ActivationOperands(node), differs)) return NoMatch("it has one precision");
  std::vector<Value*> operands(node.inputs().begin(), node.inputs().end());
  for (Value*& operand : operands) {
    const Tensor* constant = operand->constant();
    KILN_ASSIGN_OR_RETURN(operand, constant != nullptr ? rewriter.Constant(Dequantize(*constant))
                                                       : rewriter.StoreAs(operand, operand->type().Real()));
  }
  const StatusOr<Value*> result = rewriter.Rebuild(node, node.op(), operands);
  return rewriter.Replace(node, node.result()->type().quantization ? rewriter.Add(Convert{}, {result}) : result);
}

// The kernels quantise and dequantise only from and to float32, so any other such conversion goes through that.
Match SplitConversion(NodeRef<Convert> convert, Rewriter& rewriter) {
  const TensorType& from = convert.input()->type();
  const TensorType& to = convert.result()->type();
  if (from.dtype == DType::kFloat32 || to.dtype == DType::kFloat32 || !(from.quantization || to.quantization) ||
      AllAreBytes(convert)) {
    return NoMatch("one kernel does it");
  }
  return rewriter.Replace(convert, rewriter.Rebuild(convert, *convert, {rewriter.Add(Convert{}, {convert.input()})}));
}

// Moves the conversion of a state from the start of a run to the end of the one before, where it may cancel.
Status StoreAsRead(Graph& graph, size_t index) {
  const auto [input, output, initial] = graph.states()[index];
  const std::vector<Use> uses = input->result()->CopyUses();
  if (uses.empty() || !MayBeBytes(initial.type())) return OkStatus();
  const auto converts_alike = [&](Use use) {
    return use.node->is<Convert>() && use.node->result()->type() == uses[0].node->result()->type();
  };
  if (!std::ranges::all_of(uses, converts_alike) || !uses[0].node->result()->type().has_one_scale()) return OkStatus();

  const TensorType stored = uses[0].node->result()->type();
  const NodeRef<Reshape> reshape = Producer<Reshape>(output->input());
  const NodeRef<Convert> back = Producer<Convert>(reshape ? reshape.input() : output->input());
  const bool is_exact =
      initial.dtype() == DType::kFloat32 || (IsBytes(stored) && AsUnsigned(initial.type()) == AsUnsigned(stored));
  Rewriter rewriter(graph, *output);
  const bool is_stored = back && is_exact && back.input()->type().WithShape(stored.shape) == stored;
  KILN_ASSIGN_OR_RETURN(Value* next, !is_stored ? rewriter.StoreAs(output->input(), stored)
                                     : reshape  ? rewriter.Rebuild(reshape, *reshape, {back.input()})
                                                : back.input());
  KILN_RETURN_IF_ERROR(graph.RedefineState(index, Quantize(Dequantize(initial), stored), next));
  for (const Use use : uses) graph.ReplaceAllUses(use.node->result(), input->result());
  graph.EraseDeadNodes();
  return OkStatus();
}

}  // namespace

Pass StoreStateAsItIsRead() {
  return {"cpu-store-state-as-read", [](Graph& graph) -> Status {
            for (size_t i = 0; i < graph.states().size(); ++i) KILN_RETURN_IF_ERROR(StoreAsRead(graph, i));
            return OkStatus();
          }};
}

Pass UseUnsignedBytes() {
  return InEveryGraph({"cpu-use-unsigned-bytes", [](Graph& graph) {
                         for (Node* node : graph.Snapshot()) {
                           for (Value& result : node->results()) {
                             if (IsSignedBytes(result.type())) KILN_RETURN_IF_ERROR(MakeUnsigned(graph, &result));
                           }
                         }
                         return OkStatus();
                       }});
}

Pass SeparatePrecisions(NodePredicate only) {
  return RewritePass("cpu-separate-precisions", {RunInFloat, SplitConversion}, std::move(only));
}

}  // namespace kiln::cpu
