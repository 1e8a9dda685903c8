// The K210's KPU. One layer is a stride-1 convolution of uint8 feature maps, a per-channel multiplier, shift and addend
// ("batch norm"), a piecewise-linear activation function and a pool. The arithmetic here is that of the vendor's host
// model; no board was measured.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kiln/base/bytes.h"
#include "kiln/base/status.h"

namespace kiln::k210 {

inline constexpr int64_t kLineBytes = 64;
inline constexpr int64_t kKpuRamBytes = int64_t{2} << 20;
inline constexpr int64_t kMainRamBytes = int64_t{6} << 20;

/// A map in KPU RAM, which is addressed in lines of 64 bytes. The layout depends on the width alone. Each row starts a
/// line, except that narrow maps put the same row of 2 or 4 channels in one line.
struct MapShape {
  int64_t channels = 0, height = 0, width = 0;

  int64_t channels_per_line() const { return width <= 16 ? 4 : width <= 32 ? 2 : 1; }
  int64_t lines_per_row() const { return CeilDiv(width, kLineBytes); }
  int64_t lines_per_channel() const { return height * lines_per_row(); }
  int64_t ram_bytes() const { return CeilDiv(channels, channels_per_line()) * lines_per_channel() * kLineBytes; }
  int64_t element_count() const { return channels * height * width; }
  int64_t RowOffset(int64_t channel, int64_t y) const {
    const int64_t line = channel / channels_per_line() * lines_per_channel() + y * lines_per_row();
    return line * kLineBytes + channel % channels_per_line() * (kLineBytes / channels_per_line());
  }

  bool operator==(const MapShape&) const = default;
};

/// These copy between dense CHW bytes and `ram`, which starts at the map's first line. The gaps between rows are left
/// alone.
void StoreMap(const MapShape& shape, ByteView dense, std::span<uint8_t> ram);
void LoadMap(const MapShape& shape, ByteView ram, std::span<uint8_t> dense);
Bytes LoadMap(const MapShape& shape, ByteView ram);

/// In the order of the hardware's codes. The digit is the window's size, which is also the stride unless stated.
enum class PoolType : uint8_t {
  kNone,
  kMax2,
  kMean2,
  kMax4,
  kMean4,
  kTopLeft2,
  kTopRight2,
  kTopLeft4,
  kMean2Stride1,
  kMax2Stride1,
};
int64_t PoolStride(PoolType pool);

/// What the 12 register words say, without the fields that follow from these.
struct KpuConfig {
  MapShape input;
  int64_t output_channels = 0;
  int64_t kernel = 1;  // 1 or 3.
  bool depthwise = false;
  PoolType pool = PoolType::kNone;
  int64_t weight_bytes = 1;  // 1 or 2. A switch for the whole model, and so not in the words.
  int64_t channels_per_load = 0;
  int64_t source_line = 0;
  int64_t destination_line = 0;

  /// What a tap outside the map reads.
  int64_t pad_value = 0;
  /// The zero-point corrections. With C the input channels of one filter:
  /// accumulator = Σxw + (arg_x Σx >> shift_x) + (arg_w Σw >> shift_w) + arg_add * C
  int64_t arg_x = 0, shift_x = 0, arg_w = 0, shift_w = 0, arg_add = 0;

  /// On a board, the addresses of the tables. In a v4 file, the padding before each.
  int64_t batch_norm_address = 0, activation_address = 0, weights_address = 0;

  /// Whether the result also leaves by DMA. The runtime sets this itself, whatever a file holds.
  int64_t send_data_out = 0;

  MapShape output() const { return {output_channels, input.height / PoolStride(pool), input.width / PoolStride(pool)}; }
  int64_t filter_size() const { return kernel * kernel * (depthwise ? 1 : input.channels); }
  int64_t loads() const { return CeilDiv(output_channels, channels_per_load); }
};

/// v = (accumulator * multiplier >> shift) + addend, with 24, 4 and 32 bits.
struct BatchNormEntry {
  int64_t multiplier = 0, shift = 0, addend = 0;
};

/// For v above `start`: round((v - start) * multiplier / 2^shift) + bias, with 36, 16, 8 and 8 bits.
struct ActivationSegment {
  int64_t start = 0, multiplier = 0, shift = 0, bias = 0;
};
using ActivationTable = std::array<ActivationSegment, 16>;

struct KpuLayer {
  KpuConfig config;
  std::vector<BatchNormEntry> batch_norm;
  ActivationTable activation;
  /// [output channel][input channel][row][column], without the second axis if depthwise.
  std::vector<uint16_t> weights;
};

/// Runs a layer in `ram`, which is all of KPU RAM. Fails if its maps overlap or pass the end, or if an accumulator
/// could outgrow the hardware's 36 bits.
Status RunKpuLayer(const KpuLayer& layer, std::span<uint8_t> ram);

}  // namespace kiln::k210
