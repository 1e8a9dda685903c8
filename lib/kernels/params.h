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
  int32_t element_bytes;  // 1, 2, 4 or 8.
};

// Codes are stored, so a new one goes last. The names are those of the IR's kinds, in the order of the codes.
// NOLINTBEGIN(performance-enum-size)
enum class Element : uint32_t { kFloat32, kUInt8, kInt8, kInt16, kInt32, kInt64, kBool };
inline constexpr const char* kElementNames[] = {"float32", "uint8", "int8", "int16", "int32", "int64", "bool"};

enum class BinaryOp : uint32_t { kAdd, kSub, kMul, kDiv, kMin, kMax, kPRelu, kRemainder, kPow };
inline constexpr const char* kBinaryNames[] = {"add", "sub", "mul", "div", "min", "max", "prelu", "remainder", "pow"};

enum class CompareOp : uint32_t { kEqual, kNotEqual, kLess, kLessOrEqual };
inline constexpr const char* kCompareNames[] = {"equal", "not_equal", "less", "less_or_equal"};

enum class ReduceOp : uint32_t { kSum, kMean, kProduct, kMin, kMax };
inline constexpr const char* kReduceNames[] = {"sum", "mean", "product", "min", "max"};

enum class UnaryOp : uint32_t {
  kClamp,
  kAbs,
  kNeg,
  kSign,
  kFloor,
  kCeil,
  kRound,
  kExp,
  kLog,
  kSqrt,
  kErf,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kSigmoid,
  kSoftplus,
  kSilu,
  kHardSwish,
  kGelu,
  kGeluTanh
};
inline constexpr const char* kUnaryNames[] = {
    "clamp", "abs",   "neg",   "sign",    "floor",    "ceil", "round",      "exp",  "log",      "sqrt",
    "erf",   "sin",   "cos",   "tan",     "asin",     "acos", "atan",       "sinh", "cosh",     "tanh",
    "asinh", "acosh", "atanh", "sigmoid", "softplus", "silu", "hard_swish", "gelu", "gelu_tanh"};
// NOLINTEND(performance-enum-size)

/// How bytes stand for real numbers: scale * ((byte ^ flip) - zero_point). A flip of 0x80 turns int8 into uint8, so one
/// kernel serves both; the zero point is that of the flipped bytes.
struct ByteEncoding {
  float scale;
  int32_t zero_point;
  int32_t flip;
};

/// A float kernel's arguments, for its twin that reads and writes bytes.
template <class Params, int kInputs>
struct Quantized {
  Params params;
  ByteEncoding inputs[kInputs];
  ByteEncoding output;
};

/// Weights are bytes, packed in panels of kPanelWidth output channels. A panel is a float multiplier for each channel,
/// a float bias for each, and then the weights: for a depthwise convolution tap by tap, and otherwise for each two
/// steps along (kernel row, kernel column, input channel) each channel's pair.
///
///   sum = the exact int32 sum of (input - its zero point) * (weight - its zero point)
///   output = round(clamp(float(sum) * multiplier + bias)) + its zero point, with no fused multiply-add and halves to
///   even
///
/// So the bias and the clamp are in steps of the output, and the scales in the encodings are not used.
struct QuantizedConvParams {
  ConvParams conv;
  ByteEncoding input, output;
  int32_t weight_zero_point;
};

/// Weights that are not constants are packed at run time. Weight (output, input, tap) lies at the sum of its indices
/// times these strides. The convolution then runs `repeats` times, with its operands `input_step` and `weights_step`
/// further on.
struct UnpackedConvParams {
  ConvParams conv;
  int32_t output_stride, input_stride, tap_stride;
  int32_t repeats, input_step, weights_step;
};

/// The innermost stride is 1 for the destination, and 0 or 1 for each source.
struct BinaryParams {
  Loops loops;
  BinaryOp op;
  Bounds clamp;
};

/// For kernels that take any element type. `op` is a BinaryOp, a CompareOp or a ReduceOp.
template <class Op>
struct TypedParams {
  Loops loops;
  Op op;
  Element element;
};

/// Copies operand kB to kOut wherever the bool operand kA is `when`.
struct MaskedCopyParams {
  Loops loops;
  int32_t element_bytes;
  int32_t when;
};

struct UnaryParams {
  int32_t count;
  UnaryOp op;
  Bounds clamp;  // For kClamp.
};

struct CastParams {
  int32_t count;
  Element from, to;
};

/// From operand kA, whose innermost stride is 1, to kOut, whose stride is 0 along each reduced axis and otherwise
/// dense.
struct ReduceParams {
  TypedParams<ReduceOp> typed;
  int32_t input_count, output_count;
};

/// A tensor seen as three axes, of which a kernel works along the middle one.
struct AxisParams {
  int32_t outer, size, inner;
};

/// Between floats and stored integers. An input holds the float scales along the middle axis, and another the zero
/// points.
struct ScaleParams {
  AxisParams axes;
  Element stored;
};

struct LayerNormParams {
  AxisParams axes;
  float epsilon;
};

/// The middle axis becomes `count` long, each element the weighted sum of `taps` at int32 indices.
struct ResampleParams {
  AxisParams axes;
  int32_t count, taps;
};

/// The middle axis becomes the `count` runs of `inner` bytes that the indices name.
struct GatherParams {
  AxisParams axes;
  int32_t count;
  Element index;
};

struct TopIndicesParams {
  AxisParams axes;
  int32_t count, largest;
  Element element;
};

}  // namespace kiln::kernels
