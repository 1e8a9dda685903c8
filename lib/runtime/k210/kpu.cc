#include "runtime/k210/kpu.h"

#include "runtime/k210/prepared_layer.h"

namespace kiln::k210 {

int64_t PoolStride(PoolType pool) {
  constexpr int64_t kStrides[] = {1, 2, 2, 4, 4, 2, 2, 4, 1, 1};
  return kStrides[static_cast<size_t>(pool)];
}

void StoreMap(const MapShape& shape, ByteView dense, std::span<uint8_t> ram) {
  for (int64_t c = 0; c < shape.channels; ++c) {
    CopyRows(dense.data() + c * shape.height * shape.width, shape.width, ram.data() + shape.RowOffset(c, 0),
             shape.lines_per_row() * kLineBytes, shape.height, shape.width);
  }
}

void LoadMap(const MapShape& shape, ByteView ram, std::span<uint8_t> dense) {
  for (int64_t c = 0; c < shape.channels; ++c) {
    CopyRows(ram.data() + shape.RowOffset(c, 0), shape.lines_per_row() * kLineBytes,
             dense.data() + c * shape.height * shape.width, shape.width, shape.height, shape.width);
  }
}

Bytes LoadMap(const MapShape& shape, ByteView ram) {
  Bytes dense(shape.element_count());
  LoadMap(shape, ram, dense);
  return dense;
}

Status RunKpuLayer(const KpuLayer& layer, std::span<uint8_t> ram) {
  const KpuConfig& config = layer.config;
  const int64_t source = config.source_line * kLineBytes;
  const int64_t source_end = source + config.input.ram_bytes();
  const int64_t destination = config.destination_line * kLineBytes;
  const int64_t destination_end = destination + config.output().ram_bytes();
  if (std::max(source_end, destination_end) > std::ssize(ram)) return Invalid("a map runs past the end of KPU RAM");
  if (source < destination_end && destination < source_end) return Invalid("its input and output overlap in KPU RAM");

  const PreparedLayer prepared(layer, *UsableKpuPaths().front());
  if (prepared.may_overflow()) return Invalid("a sum can overflow 36 bits");
  Bytes result(config.output().element_count());
  prepared.Run(LoadMap(config.input, ram.subspan(source)), result);
  StoreMap(config.output(), result, ram.subspan(destination));
  return OkStatus();
}

}  // namespace kiln::k210
