// The layout of a kmodel v4 file, as the Kendryte standalone SDK executes it. Every field is 32 bits, little-endian.
//
//   Header, input ranges, input shapes, output ranges, constants, node table, node bodies, and Kiln's optional trailer.
//
// A body is the node's ranges (inputs, then output) followed by the opcode's struct, except where that struct says
// more.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "runtime/k210/board.h"

// NOLINTBEGIN(performance-enum-size): the widths are the file's.
namespace kiln::k210::v4 {

inline constexpr std::string_view kFormatName = "kmodel-v4";
inline constexpr std::string_view kIdentifier = "LDMK";

struct Header {
  std::array<char, 4> identifier = {'L', 'D', 'M', 'K'};
  uint32_t version = 4;
  uint32_t flags = 0;
  uint32_t target = 1;  // The K210.
  uint32_t constant_bytes, main_bytes, nodes, inputs, outputs;
  uint32_t reserved = 0;
};

enum class Element : uint32_t { kFloat32, kUInt8 };

/// In bytes. Elementwise opcodes take their count from the size, so it must be exact.
struct MemoryRange {
  Memory memory = Memory::kMain;
  Element element = Element::kUInt8;
  uint32_t start = 0, size = 0;
};

/// Lower ranks get leading 1s.
using Shape4 = std::array<int32_t, 4>;

struct Window {
  int32_t pad_top, pad_bottom, pad_left, pad_right;
  int32_t size_y, size_x, stride_y, stride_x, dilation_y, dilation_x;
};

/// A fused clamp. It cannot be turned off, so an op without one has the widest bounds.
struct Bounds {
  float min, max;
};

enum class Opcode : uint32_t {
  kBinary = 0x00,
  kConcat = 0x01,
  kConv2D = 0x02,
  kDequantize = 0x03,
  kMatMul = 0x04,
  kPad = 0x05,
  kQuantize = 0x06,
  kReduce = 0x07,
  kReduceWindow2D = 0x08,
  kMemoryCopy = 0x09,
  kResizeImage = 0x0A,
  kSoftmax = 0x0B,
  kTranspose = 0x0C,
  kStridedSlice = 0x0D,
  kUnary = 0x0E,
  kQuantizedConv2D = 0x0F,
  kQuantizedMatMul = 0x10,
  kQuantizedBinary = 0x11,
  kTableLookup = 0x12,
  kConv2DTranspose = 0x13,
  kStackProgram = 0x14,
  kNhwcConv2D = 0x1001,
  kNhwcDepthwise = 0x1002,
  kNhwcReduceWindow2D = 0x1003,
  kNhwcQuantizedConv2D = 0x1004,
  kNhwcQuantizedDepthwise = 0x1005,
  kKpuUpload = 0x2001,
  kKpuConv2D = 0x2002,
};

enum class BinaryOp : uint32_t { kAdd, kSub, kMul, kDiv, kMin, kMax };
enum class ReduceOp : uint32_t { kMean, kMin, kMax, kSum };
enum class UnaryOp : uint32_t { kAbs, kCeil, kCos, kExp, kFloor, kLog, kNeg, kRsqrt, kSin, kSquare };

/// The byte code of kStackProgram, which runs once for each element. A binary op has the top of the stack on its right.
enum class Instruction : uint8_t {
  kNothing = 0x00,
  kDuplicate = 0x01,
  kDrop = 0x02,
  kPushElement = 0x03,
  kPushZero = 0x04,
  kPushOne = 0x05,
  kPushConstant = 0x06,  // The float that follows.
  kFirstUnary = 0x20,    // Plus a UnaryOp.
  kFirstBinary = 0x40,   // Plus a BinaryOp.
  kClamp = 0x80,         // Of value, low and high.
  kReturn = 0xA0,
};

/// An axis of size 1 broadcasts.
struct BinaryForm {
  BinaryOp op;
  Shape4 a, b, out;
};

struct BinaryArgs {
  BinaryForm form;
  Bounds clamp;
};

/// An operand becomes round((q + offset) * multiplier / 2^shift), halves up. For the result, the offset is added last.
struct Rescale {
  int32_t offset, multiplier, shift;
};

struct QuantizedBinaryArgs {
  BinaryForm form;
  Rescale a, b, out;
};

/// The body is the output range, this, the input ranges, and each input's size along the axis.
struct ConcatArgs {
  uint32_t inner_bytes, outer, inputs;
};

struct ConvForm {
  Shape4 input;
  int32_t groups, output_channels;
  Window window;
};

/// Followed by float weights [O][C / groups][KH][KW] and bias [O].
struct Conv2DArgs {
  ConvForm form;
  Bounds clamp;
};

/// The requantisation of a quantised convolution or matrix product, stored in place of its clamp. Each operand's offset
/// is added to it, except that the NHWC opcodes subtract it.
struct ProductRescale {
  int32_t a_offset, b_offset, multiplier, shift, output_offset;
};

/// Followed by weights and bias as for Conv2DArgs. The runtime never adds the bias.
struct ConvTransposeArgs {
  Shape4 input, output;
  int32_t groups;
  Window window;
  Bounds clamp;
};

/// q = x * reciprocal_scale + zero_point.
struct ConversionArgs {
  int32_t zero_point;
  float reciprocal_scale;
};

/// a [rows][depth] by b [depth][columns]. Followed by float bias [columns].
struct MatMulArgs {
  int32_t rows, depth, columns;
  Bounds clamp;
};

struct PadArgs {
  Shape4 input;
  std::array<std::array<int32_t, 2>, 4> amounts;  // Before and after. Negative crops.
  Element element;
  std::array<uint8_t, 4> value;
};

struct ReduceArgs {
  ReduceOp op;
  Shape4 input, output;
  float initial;
};

struct ReduceWindowArgs {
  ReduceOp op;
  Shape4 input;
  Window window;
  float initial;
  Bounds clamp;
};

/// Output i lies at i * input size / output size, with no half-pixel offset. Only bilinear heeds `align_corners`.
struct ResizeArgs {
  enum class Mode : uint32_t { kBilinear, kNearest };
  Shape4 input;
  int32_t height, width;
  Mode mode;
  uint32_t align_corners;  // Its low byte.
};

struct SoftmaxArgs {
  int32_t row_length, rows;
  float beta;
};

struct TransposeArgs {
  Shape4 input, permutation;
};

/// Indices are never wrapped, so an end of -1 is one before the first element.
struct StridedSliceArgs {
  Shape4 input, begin, end, step;
  std::array<int32_t, 5> ignored_masks;
};

/// The body is this, the KPU's register words, and then the batch-norm table, the activation table and the weights,
/// each after as much padding as its address register says.
struct KpuConvArgs {
  MemoryRange main_copy;  // Of size 0 if there is none. No other opcode leaves KPU RAM.
  uint32_t batches = 1;
  uint32_t reserved = 0;
};

inline DType ToDType(Element element) { return element == Element::kFloat32 ? DType::kFloat32 : DType::kUInt8; }
inline Shape ToShape(const Shape4& shape) { return {shape.begin(), shape.end()}; }

}  // namespace kiln::k210::v4
// NOLINTEND(performance-enum-size)
