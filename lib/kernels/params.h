// The arguments of each kernel. They are stored in .kiln files as they lie in memory, so every field is 32 bits wide.
// Maps are NHWC, and strides and offsets count elements.
#pragma once

#include <cstdint>

namespace kiln::kernels {

/// Weights are packed in panels of this many output channels, whatever the instruction set. A panel is the channels'
/// biases, then their weights for each kernel row, kernel column and input channel. The last panel is padded with
/// zeros.
inline constexpr int kPanelWidth = 16;

struct Bounds {
  float min, max;
};

struct WindowAxis {
  int32_t input, output;
  int32_t size, stride, dilation, pad_before;
};

struct WindowParams {
  int32_t batch;
  WindowAxis y, x;
};

/// A depthwise convolution is one group with as many inputs as outputs, and one input channel in each panel.
struct ConvParams {
  WindowParams window;
  int32_t groups;
  int32_t group_inputs, group_outputs;
  Bounds clamp;
};

struct PoolParams {
  WindowParams window;
  int32_t channels;
  int32_t mean;  // Otherwise the maximum.
};

inline constexpr int kMaxLoops = 8;

/// Nested loops over two sources and a destination, innermost first. Unused loops have size 1.
struct Loops {
  enum Operand : uint8_t { kA, kB, kOut, kOperands };
  int32_t size[kMaxLoops];
  int32_t stride[kOperands][kMaxLoops];
  int32_t first[kOperands];
};

/// From operand kA to kOut.
struct CopyParams {
  Loops loops;
  int32_t element_bytes;  // 1, 4 or 8.
};

enum class BinaryOp : uint32_t { kAdd, kSub, kMul, kDiv, kMin, kMax };  // NOLINT(performance-enum-size): stored.

/// The innermost stride is 1 for the destination, and 0 or 1 for each source.
struct BinaryParams {
  Loops loops;
  BinaryOp op;
  Bounds clamp;
};

enum class UnaryOp : uint32_t {
  kClamp,
  kAbs,
  kNeg,
  kExp,
  kLog,
  kSqrt,
  kSigmoid,
  kTanh
};  // NOLINT(performance-enum-size)

struct UnaryParams {
  int32_t count;
  UnaryOp op;
  Bounds clamp;  // For kClamp.
};

/// From operand kA, whose innermost stride is 1, to kOut, whose stride is 0 along each reduced axis and otherwise
/// dense.
struct ReduceParams {
  Loops loops;
  int32_t output_count;
  int32_t max;  // Otherwise the sum, times `scale`.
  float scale;
};

/// A tensor seen as three axes, of which a kernel works along the middle one.
struct AxisParams {
  int32_t outer, size, inner;
};

struct DequantizeParams {
  int32_t count;
  float scale;
  int32_t zero_point;
};

}  // namespace kiln::kernels
