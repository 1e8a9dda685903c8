// The layout of a kmodel v3 file, as the Kendryte standalone SDK executes it. Every field is 32 bits, little-endian.
//
//   Header, output table, layer table, layer bodies, and Kiln's optional trailer.
//
// A body is a word of flags and then the layer type's struct. `in` and `out` are byte offsets in the main buffer, which
// holds no constants. Tensors are dense CHW.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

// NOLINTBEGIN(performance-enum-size): the widths are the file's.
namespace kiln::k210::v3 {

inline constexpr std::string_view kFormatName = "kmodel-v3";

/// CPU layers call each other recursively, inside an interrupt handler, on a stack of 32 KiB. This many in a row leave
/// each 256 bytes.
inline constexpr int64_t kLongestCpuRun = 128;

struct Header {
  uint32_t version = 3;
  uint32_t eight_bit_weights = 1;  // Bit 0. Otherwise all KPU weights have 16 bits.
  uint32_t architecture = 0;
  uint32_t layers = 0;
  uint32_t lowest_kpu_line = 0;  // No runtime reads it.
  uint32_t main_bytes = 0;
  uint32_t outputs = 0;
};

struct ByteRange {
  uint32_t start, size;
};

enum class LayerType : uint32_t {
  kAdd = 1,
  kQuantizedAdd = 2,
  kGlobalAveragePool = 5,
  kQuantizedMaxPool = 8,
  kAveragePool = 9,
  kQuantize = 11,
  kDequantize = 12,
  kRequantize = 13,
  kL2Normalization = 14,
  kSoftmax = 15,
  kConcat = 16,
  kQuantizedConcat = 17,
  kFullyConnected = 18,
  kFlatten = 20,
  kResizeNearest = 22,
  kQuantizedResizeNearest = 23,
  kChannelwiseDequantize = 24,
  kLogistic = 25,
  kKpuConv = 10240,
  kAddPadding = 10241,
  kRemovePadding = 10242,
  kUpload = 10243,
};

struct Extent {
  int32_t width, height, channels;
};

/// Of the layers that turn one vector into another. Requantize is followed by a table of 256 bytes, and Quantize and
/// Dequantize by an Affine. For AddPadding, `out` is a line of KPU RAM.
struct VectorArgs {
  uint32_t in, out, count;
};

/// real = q * scale + bias
struct Affine {
  float scale, bias;
};

/// For ChannelwiseDequantize, followed by an Affine for each channel.
struct ChannelArgs {
  uint32_t in, out, channels, channel_size;
};

struct GlobalPoolArgs {
  uint32_t in, out, channel_size, channels;
};

struct AddArgs {
  uint32_t a, b, out, count;
};

/// An operand becomes (q + offset) * multiplier >> shift, where equal shifts are applied once, to the sum. The result
/// is round(sum * multiplier / 2^shift) + offset, but a negative product is rounded wrongly.
struct Rescale {
  int32_t offset, multiplier, shift;
};

/// It works in groups of 8, and so reads and writes up to 7 bytes too many.
struct QuantizedAddArgs {
  AddArgs add;
  Rescale a, b, out;
};

/// An average pool has one more word, which is ignored.
struct PoolArgs {
  uint32_t in, out;
  Extent input, output;
  int32_t size_x, size_y, stride_x, stride_y, pad_left, pad_top;
};

struct ResizeArgs {
  uint32_t in, out;
  Extent input;
  int32_t width, height;
  uint32_t ignored_align_corners = 0;
};

/// Followed by the ByteRanges to copy.
struct ConcatArgs {
  uint32_t out, ranges;
};

/// Followed by float weights [outputs][inputs] and bias [outputs].
struct FullyConnectedArgs {
  enum class Activation : uint32_t { kNone, kRelu, kRelu6 };
  uint32_t in, out, inputs, outputs;
  Activation activation;
};

/// CHW to HWC for Flatten. For Upload, `out` is a line of KPU RAM.
struct MapArgs {
  uint32_t in, out;
  Extent extent;
};

/// With this flag a KPU layer also sends its result to `out` by DMA, rounded up to 8 bytes. Nothing else leaves KPU
/// RAM.
inline constexpr uint32_t kSendsResult = 1;

/// All but `out` are offsets in the file.
struct KpuConvArgs {
  uint32_t out, registers, weights, batch_norm, activation;
};

}  // namespace kiln::k210::v3
// NOLINTEND(performance-enum-size)
