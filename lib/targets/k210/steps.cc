#include "targets/k210/steps.h"

namespace kiln::k210 {

std::shared_ptr<const Command> CommandFor(Work work, DType from, DType to) {
  return std::make_shared<KmodelCommand>(std::move(work), from, to);
}

Layer MakeLayer(const Node& node, Work work) {
  return {.command = CommandFor(std::move(work), node.input()->type().dtype, node.result()->type().dtype),
          .inputs = {node.input()}};
}

Layer MakeKpuLayer(const KpuLayer& layer, const Value* input) {
  return {.command = CommandFor(KpuWork{layer.config, EncodeBatchNorm(layer.batch_norm),
                                        EncodeActivation(layer.activation), EncodeWeights(layer)}),
          .inputs = {input}};
}

Layer MakeUpload(const Value* dense, const MapShape& source, const MapShape& map) {
  return {.command = CommandFor(UploadWork{source, map}), .inputs = {dense}};
}

Layer MakeDownload(const Value* map) {
  return {.command = CommandFor(DownloadWork{ToMapShape(map->shape())}), .inputs = {map}};
}

}  // namespace kiln::k210
