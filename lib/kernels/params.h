// The arguments of each kernel. They are stored in .kiln files as they lie in memory, so every field is 32 bits wide.
// Maps are NHWC, and strides and offsets count elements.
#pragma once

#include <cstdint>

namespace kiln::kernels {

/// From `begin` up to `end`: the part of a kernel's work that one call does.
struct Interval {
  int begin, end;
  [[gnu::always_inline]] constexpr int size() const { return end - begin; }
};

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
enum class Element : uint32_t { kFloat32, kUInt8, kInt8, kInt16, kInt32, kInt64, kBool, kFloat64 };
inline constexpr const char* kElementNames[] = {"float32", "uint8", "int8", "int16",
                                                "int32",   "int64", "bool", "float64"};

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

static constexpr bool IsActivation(UnaryOp op) {
  return op == UnaryOp::kSigmoid || op == UnaryOp::kSilu || op == UnaryOp::kHardSwish || op == UnaryOp::kGelu ||
         op == UnaryOp::kGeluTanh || op == UnaryOp::kTanh;
}

/// How a uint8 stands for a real number: scale * (byte - zero_point).
struct ByteEncoding {
  float scale;
  int32_t zero_point;
};

/// A float kernel's arguments, for its twin that reads and writes bytes.
template <class Params, int kInputs>
struct Quantized {
  Params params;
  ByteEncoding inputs[kInputs];
  ByteEncoding output;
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

/// [batches, rows, depth] by [batches, depth, columns]. An operand that is shared has a step of 0 between batches.
struct MatMulParams {
  int32_t batches, rows, depth, columns;
  int32_t a_step, b_step;
};

struct TopIndicesParams {
  AxisParams axes;
  int32_t count, largest;
  Element element;
};

}  // namespace kiln::kernels
