// How converters hand their work to the kmodel writers. A step says what is to be done, and each writer spells that as
// one or more of its own layers, or says why it cannot. Where kmodel v4 has a struct for the job, a step uses it.
#pragma once

#include <algorithm>
#include <cfloat>

#include "runtime/k210/kmodel_v4.h"
#include "runtime/k210/kpu_encoding.h"
#include "targets/k210/k210.h"

namespace kiln::k210 {

/// The comments give the arguments.
enum class Kernel : uint8_t {
  kKpuConv,          // KpuArgs, then the batch-norm table, the activation table and the weights.
  kUpload,           // UploadArgs.
  kDownload,         // MapShape.
  kQuantize,         // Affine.
  kDequantize,       // DequantizeArgs, then an Affine for each index along the axis.
  kTable,            // None. Input 1 is the table.
  kBinary,           // v4::BinaryArgs.
  kQuantizedBinary,  // QuantizedBinaryArgs.
  kFunction,         // The byte code of a v4 stack program.
  kLogistic,         // The same.
  kConv,             // v4::Conv2DArgs, then weights and bias.
  kMatMul,           // MatMulArgs, then the bias.
  kPool,             // v4::ReduceWindowArgs, then the result's Shape4. On uint8 it has scratch for whole float planes.
  kReduce,           // v4::ReduceArgs.
  kSoftmax,          // v4::SoftmaxArgs.
  kConcat,           // v4::ConcatArgs, then each input's size along the axis.
  kTake,             // The AxisSplit of the input in bytes, then the indices.
  kTranspose,        // v4::TransposeArgs.
  kSlice,            // v4::StridedSliceArgs.
  kPad,              // v4::PadArgs.
  kResize,           // v4::ResizeArgs.
};

struct KpuArgs {
  KpuRegisters registers;
  int64_t weight_bytes;
};

struct UploadArgs {
  MapShape source, map;
};

/// real = scale * (stored - zero_point)
struct Affine {
  float scale;
  int32_t zero_point;

  static Affine Of(const Value* value) {
    const Encoding encoding = Encoding::Of(value);
    return {static_cast<float>(encoding.scale), encoding.zero_point};
  }
  bool operator==(const Affine&) const = default;
};

struct DequantizeArgs {
  AxisSplit split;
  /// Whether only a softmax reads the result, so that any constant may be added to it.
  int64_t gives_logits = 0;
};

struct QuantizedBinaryArgs {
  v4::BinaryForm form;
  Affine a, b, out;
};

/// An operand that has one matrix serves every batch.
struct MatMulArgs {
  v4::MatMulArgs each;
  int32_t batches = 1;
};

/// The start of every step's arguments.
struct StepHeader {
  Kernel kernel;
  DType from, to;
};

template <Record... Args>
Bytes StepArguments(Kernel kernel, DType from, DType to, const Args&... args) {
  return ToBytes(StepHeader{kernel, from, to}, args...);
}

/// A layer that reads the node's first operand.
template <Record... Args>
Layer MakeLayer(Kernel kernel, const Node& node, const Args&... args) {
  return {.arguments = StepArguments(kernel, node.input()->type().dtype, node.result()->type().dtype, args...),
          .inputs = {node.input()}};
}

/// The writer gives the layer the lines of its step's buffers.
StatusOr<Layer> MakeKpuLayer(const KpuLayer& layer, const Value* input);

/// Puts dense CHW bytes at the top left of a map with as many channels to a line, and leaves the rest undefined.
Layer MakeUpload(const Value* dense, const MapShape& source, const MapShape& map);

/// It belongs right after the KPU layer that makes the whole map, since both formats make it a part of that layer.
Layer MakeDownload(const Value* map);

/// A step as a writer reads it.
struct StepReader : StepHeader {
  explicit StepReader(const Step& source) : step(source), arguments(source.arguments) {
    static_cast<StepHeader&>(*this) = arguments.Read<StepHeader>();
  }
  template <Record T>
  T Read() {
    return arguments.Read<T>();
  }
  template <Record T>
  std::vector<T> ReadRest() {
    return arguments.ReadArray<T>(arguments.rest().size() / sizeof(T));
  }

  const Step& step;
  ByteReader arguments;
};

/// A kKpuConv step, with the lines of its maps.
struct KpuStep {
  static StatusOr<KpuStep> Read(const Step& step);

  KpuConfig config;
  KpuTables tables;
};

/// One entry for each of up to four axes, with `fill` in front.
inline v4::Shape4 ToShape4(const std::vector<int64_t>& per_axis, int32_t fill = 1) {
  v4::Shape4 shape = {fill, fill, fill, fill};
  std::ranges::transform(per_axis, shape.end() - std::ssize(per_axis), Narrow);
  return shape;
}

/// Firmware is built with fast-math, which assumes that there are no infinities.
inline v4::Bounds ToBounds(Range range) { return {std::max(range.min, -FLT_MAX), std::min(range.max, FLT_MAX)}; }

inline v4::Element ElementOf(DType dtype) {
  return dtype == DType::kFloat32 ? v4::Element::kFloat32 : v4::Element::kUInt8;
}

}  // namespace kiln::k210
