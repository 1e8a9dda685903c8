// What the parts of the K210 target share.
#pragma once

#include <cmath>
#include <vector>

#include "kiln/ir/ops.h"
#include "kiln/ir/target.h"
#include "runtime/k210/kpu.h"

namespace kiln::k210 {

inline constexpr DeviceId kKpu = {"k210", "kpu"};
/// The RISC-V core, which runs the opcodes of the firmware's kmodel runtime.
inline constexpr DeviceId kCpu = {"k210", "cpu"};

inline constexpr std::string_view kKpuMemory = "kpu";

/// The largest and smallest feature maps that the vendor's compilers give a KPU layer.
inline constexpr int64_t kMaxChannels = 1024;
inline constexpr int64_t kMaxHeight = 256;
inline constexpr int64_t kMaxWidth = 512;
inline constexpr int64_t kMinSide = 4;
/// The most pixels in a channel that output DMA can send, since the register `channel_byte_num` has 16 bits.
inline constexpr int64_t kMaxDmaPixels = 65536;

/// The shape of a 1xCxHxW tensor as a feature map.
inline MapShape ToMapShape(const Shape& shape) { return {shape[1], shape[2], shape[3]}; }

/// How a uint8 activation stands for real numbers: scale * (stored - zero_point).
struct Encoding {
  double scale;
  int32_t zero_point;

  static Encoding Of(const Value* value) {
    const Quantization quantization = value->type().quantization.value_or(Quantization::PerTensor(1, 0));
    return {quantization.scale(), quantization.zero_point()};
  }
  /// The nearest stored value, saturated.
  uint8_t Level(double real) const {
    return static_cast<uint8_t>(std::fmin(std::fmax(std::round(real / scale) + zero_point, 0), 255));
  }
  bool operator==(const Encoding&) const = default;
};

}  // namespace kiln::k210
