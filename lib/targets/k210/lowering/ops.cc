#include "targets/k210/lowering/ops.h"

#include <algorithm>

#include "runtime/k210/kpu_encoding.h"
#include "targets/k210/steps.h"

namespace kiln::k210::lowering {
namespace {

StatusOr<KpuConfig> Configuration(const LayerOp& op, DType weights) {
  KpuRegisters registers{};
  if (op.registers.size() != registers.size()) return Invalid("a KPU layer has %d registers", registers.size());
  std::ranges::copy(op.registers, registers.begin());
  return DecodeRegisters(registers, SizeOf(weights));
}

StatusOr<KpuLayer> Decode(const LayerOp& op, const Tensor& weights, const Tensor& batch_norm,
                          const Tensor& activation) {
  KILN_ASSIGN_OR_RETURN(const KpuConfig config, Configuration(op, weights.dtype()));
  return DecodeLayer(config, {batch_norm.bytes(), activation.bytes(), weights.bytes()});
}

// Register values that the vendor's compilers may write, but that none of its example models has.
std::vector<std::string> UnconfirmedFeatures(const KpuLayer& layer) {
  const KpuConfig& config = layer.config;
  const bool odd_loads =
      config.loads() > 1 && config.channels_per_load * config.filter_size() * config.weight_bytes % 256 != 0;
  const bool falls = std::ranges::min(layer.activation, {}, &ActivationSegment::multiplier).multiplier < 0;
  const std::pair<bool, std::string_view> features[] = {
      {config.input.channels % config.input.channels_per_line() != 0,
       "input channels that only partly fill a line of KPU RAM"},
      {config.input.width > 320, "a map wider than 320"},
      {config.output().height * config.output().width > kMaxDmaPixels, "an output of more than 65536 pixels"},
      {odd_loads, "weight loads that are not a multiple of 256 bytes"},
      {falls, "how a falling slope of the activation table rounds"}};
  std::vector<std::string> notes;
  for (const auto& [is_used, feature] : features) {
    if (is_used) notes.push_back(Formatted("unconfirmed on a board: %s", feature));
  }
  return notes;
}

StatusOr<Layer> ConvertLayer(NodeRef<LayerOp> node) {
  KILN_ASSIGN_OR_RETURN(const KpuLayer kpu, Decode(*node, *node.input(1)->constant(), *node.input(2)->constant(),
                                                   *node.input(3)->constant()));
  Layer layer = MakeKpuLayer(kpu, node.input());
  layer.notes = UnconfirmedFeatures(kpu);
  return layer;
}

StatusOr<Layer> ConvertView(NodeRef<ViewOp> view) {
  return Layer{.inputs = {view.input()}, .sharing = Sharing::kView, .view_offset = view->first_line * kLineBytes};
}

StatusOr<Layer> ConvertJoin(NodeRef<JoinOp> join) {
  const std::span<Value* const> parts = join.node().inputs();
  return Layer{.inputs = {parts.begin(), parts.end()}, .sharing = Sharing::kConcat};
}

StatusOr<Layer> ConvertTransfer(Node& node) {
  if (node.result()->memory != kKpuMemory) return MakeDownload(node.input());
  return MakeUpload(node.input(), ToMapShape(node.input()->shape()), ToMapShape(node.result()->shape()));
}

KILN_REGISTER_CONVERTER(kKpu, Converter<LayerOp>{.input_memory = {kKpuMemory}, .convert = ConvertLayer});
KILN_REGISTER_CONVERTER(kKpu, Converter<ViewOp>{.input_memory = {kKpuMemory}, .convert = ConvertView});
KILN_REGISTER_CONVERTER(kKpu, Converter<JoinOp>{.input_memory = {kKpuMemory}, .convert = ConvertJoin});
KILN_REGISTER_CONVERTER(kKpu, Converter<UploadOp>{.convert = ConvertTransfer});
KILN_REGISTER_CONVERTER(kKpu, Converter<Copy>{.convert = ConvertTransfer});

}  // namespace

StatusOr<TensorType> LayerOp::InferType(Types inputs) const {
  KILN_ASSIGN_OR_RETURN(const KpuConfig config, Configuration(*this, inputs[1].dtype));
  if (inputs[0].dtype != DType::kUInt8 || inputs[0].shape != ToShape(config.input)) {
    return Invalid("its registers are for %s, not %s", ToString(ToShape(config.input)), ToString(inputs[0]));
  }
  return TensorType{DType::kUInt8, ToShape(config.output())};
}

Status LayerOp::Evaluate(Tensors inputs, Tensor& result) const {
  KILN_ASSIGN_OR_RETURN(KpuLayer layer, Decode(*this, inputs[1], inputs[2], inputs[3]));
  KpuConfig& config = layer.config;
  config.destination_line = config.input.ram_bytes() / kLineBytes;
  Bytes ram(config.input.ram_bytes() + config.output().ram_bytes());
  StoreMap(config.input, inputs[0].bytes(), ram);
  KILN_RETURN_IF_ERROR(RunKpuLayer(layer, ram));
  std::ranges::copy(LoadMap(config.output(), ByteView(ram).subspan(config.input.ram_bytes())),
                    result.mutable_bytes().begin());
  return OkStatus();
}

StatusOr<Value*> AddLayerOp(Graph& graph, const KpuLayer& layer, Value* input, int64_t macs, const std::string& name) {
  KILN_ASSIGN_OR_RETURN(const KpuRegisters registers, EncodeRegisters(layer.config));
  const auto table = [&](const Bytes& bytes) {
    return graph.AddConstant(Tensor::Of<uint8_t>({std::ssize(bytes)}, {bytes.begin(), bytes.end()}));
  };
  const Shape shape = {layer.config.output_channels, layer.config.filter_size()};
  const std::vector<uint16_t>& weights = layer.weights;
  Value* stored =
      graph.AddConstant(layer.config.weight_bytes == 1 ? Tensor::Of<uint8_t>(shape, {weights.begin(), weights.end()})
                                                       : Tensor::Of<int16_t>(shape, {weights.begin(), weights.end()}));
  return graph.Add(LayerOp{{registers.begin(), registers.end()}, macs},
                   {input, stored, table(EncodeBatchNorm(layer.batch_norm)), table(EncodeActivation(layer.activation))},
                   name);
}

void ViewOp::Evaluate(Tensors inputs, Tensor& result) const {
  const MapShape from = ToMapShape(inputs[0].shape());
  const MapShape to = ToMapShape(shape);
  Bytes ram(std::max(from.ram_bytes(), first_line * kLineBytes + to.ram_bytes()));
  StoreMap(from, inputs[0].bytes(), ram);
  std::ranges::copy(LoadMap(to, ByteView(ram).subspan(first_line * kLineBytes)), result.mutable_bytes().begin());
}

StatusOr<TensorType> JoinOp::InferType(Types inputs) const {
  int64_t bytes = 0;
  for (const TensorType& input : inputs) bytes += ToMapShape(input.shape).ram_bytes();
  return TensorType{DType::kUInt8, {1, 1, bytes / kLineBytes, kLineBytes}};
}

void JoinOp::Evaluate(Tensors inputs, Tensor& result) const {
  std::span<uint8_t> rest = result.mutable_bytes();
  for (const Tensor& input : inputs) {
    const MapShape shape = ToMapShape(input.shape());
    StoreMap(shape, input.bytes(), rest);
    rest = rest.subspan(shape.ram_bytes());
  }
}

}  // namespace kiln::k210::lowering
