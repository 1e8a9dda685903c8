// Passes that bring a graph's inputs, outputs and state to the types and layouts that K210 firmware can exchange.
#include "kiln/base/text.h"
#include "targets/k210/cpu.h"
#include "targets/k210/firmware.h"
#include "targets/k210/script.h"

namespace kiln::k210 {
namespace {

Status MakeInputNchw(Graph& graph, Node& input) {
  Value* value = input.result();
  const std::vector<Use> uses = value->CopyUses();
  KILN_RETURN_IF_ERROR(graph.RedefineInput(input, {Transposed(value->type(), NhwcToNchw()), Layout::kNchw}));
  KILN_ASSIGN_OR_RETURN(Value* original, graph.Add(Transpose{NchwToNhwc()}, {value}, input.name));
  for (const Use use : uses) graph.SetInput(use, original);
  return OkStatus();
}

// Firmware gives only floats, and the caller feeds them back as they are.
Status MakeStateFloat(Graph& graph, size_t index) {
  const auto [input, output, initial] = graph.states()[index];
  if (initial.dtype() == DType::kFloat32) return OkStatus();
  if (!initial.type().quantization) {
    return Unsupported("state %s is %s, but a kmodel passes only real numbers; export the model with float32 state",
                       Quoted(input->name), Name(initial.dtype()));
  }
  KILN_ASSIGN_OR_RETURN(Value* next, graph.Add(Convert{}, {output->input()}, input->name));
  KILN_RETURN_IF_ERROR(graph.RedefineState(index, Dequantize(initial), next));
  const std::vector<Use> uses = input->result()->CopyUses();
  KILN_ASSIGN_OR_RETURN(Value* stored, Rewriter(graph, *input).StoreAs(input->result(), initial.type()));
  for (const Use use : uses) graph.SetInput(use, stored);
  return OkStatus();
}

Status AdaptInterface(Graph& graph) {
  for (size_t i = 0; i < graph.states().size(); ++i) KILN_RETURN_IF_ERROR(MakeStateFloat(graph, i));
  if (graph.inputs().empty()) return Unsupported("K210 firmware needs an input, and the model has none");
  for (Node* input : graph.inputs()) {
    const DType dtype = input->result()->type().dtype;
    if (dtype != DType::kFloat32 && dtype != DType::kUInt8 && dtype != DType::kInt8) {
      return Unsupported(
          "input %s is %s, but a kmodel takes float32, uint8 or int8; export the model with one of those",
          Quoted(input->name), Name(dtype));
    }
    if (NodeRef<Input>(*input)->layout == Layout::kNhwc) KILN_RETURN_IF_ERROR(MakeInputNchw(graph, *input));
  }
  for (Node* output : graph.outputs()) {
    StatusOr<Value*> value = graph.Add(Convert{DType::kFloat32}, {output->input()}, output->name);
    Layout layout = NodeRef<Output>(*output)->layout;
    if (layout == Layout::kNhwc) {
      value = graph.Add(Transpose{NhwcToNchw()}, {value}, output->name);
      layout = Layout::kNchw;
    }
    KILN_RETURN_IF_ERROR(value.status());
    graph.RedefineOutput(*output, *value, layout);
  }
  return OkStatus();
}

// Turns the node's int8 activations into uint8, and leaves its weights alone. Its producers have been done already.
Status MakeUnsigned(Graph& graph, Node& node) {
  for (const size_t i : ActivationOperands(node)) {
    const Tensor* constant = node.input(i)->constant();
    if (constant == nullptr || constant->dtype() != DType::kInt8) continue;
    graph.SetInput({&node, i}, graph.AddConstant(Quantize(Dequantize(*constant), AsUnsigned(constant->type()))));
  }
  if (node.is<Constant>() || node.results().size() != 1 || node.result()->type().dtype != DType::kInt8)
    return OkStatus();
  const TensorType type = AsUnsigned(node.result()->type());
  if (node.is<Input>()) return graph.RedefineInput(node, {type, NodeRef<Input>(node)->layout});
  if (!node.is<Reinterpret>() && node.result()->type().quantization) {
    return graph.SetEncoding(node.result(), type.dtype, type.quantization);
  }
  KILN_ASSIGN_OR_RETURN(
      Value* rebuilt,
      Rewriter(graph, node).Rebuild(node, node.is<Reinterpret>() ? Reinterpret{type} : node.op(), node.inputs()));
  graph.ReplaceAllUses(node.result(), rebuilt);
  return OkStatus();
}

// quantize(move(input)) => move(input), with the input in that encoding.
Status TakeQuantized(Graph& graph, Node& input) {
  std::vector<Node*> moves;
  Value* value = input.result();
  const auto reader = [&] { return value->uses().size() == 1 ? value->uses()[0].node : &input; };
  for (; reader()->op().info().moves_data && reader()->inputs().size() == 1; value = moves.back()->result()) {
    moves.push_back(reader());
  }
  Node& quantize = *reader();
  if (value->type().dtype != DType::kFloat32 || !quantize.is<Convert>() || !quantize.result()->type().has_one_scale()) {
    return OkStatus();
  }
  const TensorType stored = quantize.result()->type().WithShape(input.result()->shape());
  KILN_RETURN_IF_ERROR(graph.RedefineInput(input, {stored, NodeRef<Input>(input)->layout}));
  for (Node* move : moves) KILN_RETURN_IF_ERROR(graph.SetEncoding(move->result(), stored.dtype, stored.quantization));
  graph.ReplaceAllUses(quantize.result(), value);
  graph.EraseIfDead(quantize);
  return OkStatus();
}

// move(dequantize(q)) => move(q), at an output. A per-channel encoding cannot pass through a move.
Status GiveQuantized(Graph& graph, Node& output) {
  std::vector<Node*> moves;
  Value* value = output.input();
  const auto is_move = [](const Node& node) {
    return node.op().info().moves_data && node.inputs().size() == 1 && !node.is<Pad>();
  };
  for (; value->type().dtype == DType::kFloat32; value = value->producer().input()) {
    if (is_move(value->producer())) {
      moves.push_back(&value->producer());
    } else if (!value->producer().is<Convert>()) {
      return OkStatus();
    }
  }
  if (!value->type().quantization || (!moves.empty() && !value->type().has_one_scale())) return OkStatus();
  for (; !moves.empty(); moves.pop_back()) {
    KILN_ASSIGN_OR_RETURN(value, Rewriter(graph, output).Rebuild(*moves.back(), moves.back()->op(), {value}));
  }
  graph.RedefineOutput(output, value, NodeRef<Output>(output)->layout);
  return OkStatus();
}

// input => quantize(input), with the input in floats.
Status TakeFloats(Graph& graph, Node& input) {
  const TensorType stored = input.result()->type();
  const std::vector<Use> uses = input.result()->CopyUses();
  KILN_RETURN_IF_ERROR(graph.RedefineInput(input, {{DType::kFloat32, stored.shape}, NodeRef<Input>(input)->layout}));
  KILN_ASSIGN_OR_RETURN(Value* bytes, graph.Add(Convert{}, {input.result()}, input.name));
  bytes->producer().device = kCpu.name;
  KILN_RETURN_IF_ERROR(
      graph.SetEncoding(bytes, stored.dtype, stored.quantization.value_or(Quantization::PerTensor(1, 0))));
  if (!stored.quantization) {
    KILN_ASSIGN_OR_RETURN(bytes, graph.Add(Reinterpret{stored}, {bytes}, input.name));
    bytes->producer().device = kCpu.name;
  }
  for (const Use use : uses) graph.SetInput(use, bytes);
  return OkStatus();
}

}  // namespace

Pass UseFirmwareInterface() { return {"k210-firmware-interface", AdaptInterface}; }

Pass UseUnsignedBytes() {
  return {"k210-use-unsigned-bytes", [](Graph& graph) -> Status {
            for (Node* node : graph.Snapshot()) KILN_RETURN_IF_ERROR(MakeUnsigned(graph, *node));
            graph.EraseDeadNodes();
            return OkStatus();
          }};
}

Pass TakeQuantizedInputs() {
  return {"k210-take-quantized-inputs", [](Graph& graph) -> Status {
            for (Node* input : graph.inputs()) KILN_RETURN_IF_ERROR(TakeQuantized(graph, *input));
            return OkStatus();
          }};
}

bool WantsByteOutputs(const Graph& graph, const TargetSettings& settings) {
  if (Options::Of(settings).quantize_output) return true;
  const auto head = pipeline::YoloV2Head::Of(settings.pipeline, InputInfo(graph), OutputInfo(graph));
  const auto wants_floats = [&](const Firmware& firmware) { return head && DecodesItself(firmware, *head); };
  return pipeline::Detects(settings.pipeline) &&
         std::ranges::none_of(Profile::Of(settings).value_or(Profile{}).readers, wants_floats);
}

Pass GiveQuantizedOutputs(const TargetSettings& settings) {
  return {"k210-give-quantized-outputs", [settings](Graph& graph) -> Status {
            if (!WantsByteOutputs(graph, settings)) return OkStatus();
            for (Node* output : graph.outputs()) KILN_RETURN_IF_ERROR(GiveQuantized(graph, *output));
            graph.EraseDeadNodes();
            return OkStatus();
          }};
}

Pass TakeFloatsUnlessImages() {
  return {"k210-take-floats", [](Graph& graph) -> Status {
            for (Node* input : graph.inputs()) {
              const TensorType& type = input->result()->type();
              if (type.dtype == DType::kUInt8 && !IsImage(type.shape)) KILN_RETURN_IF_ERROR(TakeFloats(graph, *input));
            }
            return OkStatus();
          }};
}

}  // namespace kiln::k210
