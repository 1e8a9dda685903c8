#include "targets/k210/steps.h"

namespace kiln::k210 {
namespace {

template <Record Args>
Layer OnBytes(Kernel kernel, const Value* input, const Args& args) {
  return {.arguments = StepArguments(kernel, DType::kUInt8, DType::kUInt8, args), .inputs = {input}};
}

}  // namespace

StatusOr<Layer> MakeKpuLayer(const KpuLayer& layer, const Value* input) {
  KILN_ASSIGN_OR_RETURN(const KpuRegisters registers, EncodeRegisters(layer.config));
  Layer made = OnBytes(Kernel::kKpuConv, input, KpuArgs{registers, layer.config.weight_bytes});
  AppendBytes(made.arguments, EncodeBatchNorm(layer.batch_norm));
  AppendBytes(made.arguments, EncodeActivation(layer.activation));
  AppendBytes(made.arguments, EncodeWeights(layer));
  return made;
}

Layer MakeUpload(const Value* dense, const MapShape& source, const MapShape& map) {
  return OnBytes(Kernel::kUpload, dense, UploadArgs{source, map});
}

Layer MakeDownload(const Value* map) { return OnBytes(Kernel::kDownload, map, ToMapShape(map->shape())); }

StatusOr<KpuStep> KpuStep::Read(const Step& step) {
  StepReader reader(step);
  const auto args = reader.Read<KpuArgs>();
  KILN_ASSIGN_OR_RETURN(KpuConfig config, DecodeRegisters(args.registers, args.weight_bytes));
  config.source_line = step.inputs[0].offset / kLineBytes;
  config.destination_line = step.outputs[0].offset / kLineBytes;
  ByteReader& tables = reader.arguments;
  return KpuStep{
      config,
      {tables.Take(config.output_channels * kBatchNormEntryBytes), tables.Take(kActivationTableBytes), tables.rest()}};
}

}  // namespace kiln::k210
