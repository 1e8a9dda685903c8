// A K210's memories, and where tensors lie in them.
#pragma once

#include <optional>
#include <span>

#include "kiln/base/tensor.h"
#include "runtime/k210/kpu.h"

namespace kiln::k210 {

/// In the order of kmodel v4's codes. The constants are a part of the file.
enum class Memory : uint32_t { kConstants, kMain, kKpuRam };  // NOLINT(performance-enum-size): the width is the file's.

/// A tensor's address and layout.
struct Place {
  Memory memory = Memory::kMain;
  int64_t start = 0;
  TensorType type;
  /// If set, the tensor is NCHW bytes in the KPU's layout, with each image at the top left of a map of this shape.
  std::optional<MapShape> map;
  /// Whether a write may also clobber the rest of the tensor's lines, or the bytes up to the next multiple of 8.
  bool clobbers_padding = false;

  /// From the start to the last byte that a write can touch.
  int64_t extent() const {
    return map ? type.shape[0] * map->ram_bytes() : RoundUp(type.byte_size(), clobbers_padding ? 8 : 1);
  }
  bool Overlaps(const Place& other) const {
    return memory == other.memory && start < other.start + other.extent() && other.start < start + extent();
  }
};

/// The simulated memories, which start as zeros. Every place must lie inside its memory, which decoding a kmodel has
/// checked.
class Board {
 public:
  Board(ByteView constants, int64_t main_bytes)
      : constants_(constants), main_(RoundUp(main_bytes, 8) + 8), kpu_(kKpuRamBytes) {}

  Tensor Read(const Place& place) const;
  /// It touches no byte but the tensor's own.
  void Write(const Place& place, ByteView dense);

  /// Main memory or KPU RAM.
  std::span<uint8_t> bytes(Memory memory) { return memory == Memory::kMain ? main_ : kpu_; }

 private:
  ByteView constants_;
  Bytes main_;  // With room for a write that clobbers bytes past its end.
  Bytes kpu_;
};

}  // namespace kiln::k210
