#include "runtime/k210/board.h"

#include <algorithm>

namespace kiln::k210 {

Tensor Board::Read(const Place& place) const {
  const ByteView memory = place.memory == Memory::kConstants ? constants_
                          : place.memory == Memory::kMain    ? ByteView(main_)
                                                             : kpu_;
  Tensor tensor(place.type);
  const std::span<uint8_t> dense = tensor.mutable_bytes();
  if (!place.map) {
    std::ranges::copy(memory.subspan(place.start, dense.size()), dense.begin());
    return tensor;
  }
  for (int64_t image = 0; image < place.type.shape[0]; ++image) {
    LoadMap(*place.map, memory.subspan(place.start + image * place.map->ram_bytes()),
            dense.subspan(image * place.map->element_count()));
  }
  return tensor;
}

void Board::Write(const Place& place, ByteView dense) {
  const std::span<uint8_t> memory = bytes(place.memory).subspan(place.start);
  if (!place.map) {
    std::ranges::copy(dense, memory.begin());
    return;
  }
  const MapShape& map = *place.map;
  const Shape& shape = place.type.shape;
  if (map == MapShape{shape[1], shape[2], shape[3]}) {
    for (int64_t image = 0; image < shape[0]; ++image) {
      StoreMap(map, dense.subspan(image * map.element_count()), memory.subspan(image * map.ram_bytes()));
    }
    return;
  }
  const uint8_t* from = dense.data();
  ForEachIndex(
      shape, [&](const Shape& at) { memory[at[0] * map.ram_bytes() + map.RowOffset(at[1], at[2]) + at[3]] = *from++; });
}

}  // namespace kiln::k210
