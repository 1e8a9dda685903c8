#include "kiln/base/text.h"
#include "targets/k210/k210.h"

namespace kiln::k210 {
namespace {

Status MakeInputNchw(Graph& graph, Node& input) {
  Value* value = input.result();
  const std::vector<Use> uses(value->uses().begin(), value->uses().end());
  KILN_RETURN_IF_ERROR(graph.RedefineInput(input, {Transposed(value->type(), NhwcToNchw()), Layout::kNchw}));
  KILN_ASSIGN_OR_RETURN(Value* original, graph.Add(Transpose{NchwToNhwc()}, {value}, input.name));
  for (const Use use : uses) graph.SetInput(use, original);
  return OkStatus();
}

// The KPU's encodings come from calibration. Pixels may arrive quantised, and so may weights, which are rounded again.
Status RefuseQuantizedModel(const Graph& graph) {
  for (const Node* node : graph.order()) {
    if (!NeedsDevice(*node) || !node->result()->type().quantization) continue;
    return Unsupported("%s is already quantised, and target k210 takes float models only; give the float model",
                       Describe(*node));
  }
  return OkStatus();
}

Status Apply(Graph& graph) {
  KILN_RETURN_IF_ERROR(RefuseQuantizedModel(graph));
  if (graph.inputs().size() != 1) {
    return Unsupported("K210 firmware feeds one input, and the model has %d; join them into one",
                       graph.inputs().size());
  }
  Node& input = *graph.inputs()[0];
  if (const DType dtype = input.result()->type().dtype; dtype != DType::kFloat32 && dtype != DType::kUInt8) {
    return Unsupported("input %s is %s, but a kmodel takes float32 or uint8", Quoted(input.name), Name(dtype));
  }
  if (NodeRef<Input>(input)->layout == Layout::kNhwc) KILN_RETURN_IF_ERROR(MakeInputNchw(graph, input));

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

}  // namespace

Pass UseFirmwareInterface() { return {"k210-firmware-interface", Apply}; }

}  // namespace kiln::k210
