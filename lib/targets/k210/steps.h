// How converters hand their work to the kmodel writers. A step says what is to be done, and each writer lowers that to
// one or more layers of its format, or says why it cannot. Where kmodel v4 has a struct for the job, a step uses it.
#pragma once

#include <algorithm>
#include <cfloat>
#include <variant>

#include "runtime/k210/kmodel_v4.h"
#include "runtime/k210/kpu_encoding.h"
#include "targets/k210/k210.h"

namespace kiln::k210 {

struct KpuWork {
  KpuConfig config;
  Bytes batch_norm, activation, weights;
};

struct UploadWork {
  MapShape source, map;
};

struct DownloadWork {
  MapShape map;
};

struct QuantizeWork {
  Encoding to;
};

struct DequantizeWork {
  AxisSplit split;
  /// Whether only a softmax reads the result, so that any constant may be added to it.
  bool gives_logits;
  /// One for each index along the axis.
  std::vector<Encoding> from;
};

/// A lookup table, which is input 1.
struct TableWork {};

struct QuantizedBinaryWork {
  v4::BinaryForm form;
  Encoding a, b, out;
};

struct FunctionWork {
  /// The byte code of a v4 stack program.
  Bytes program;
  bool is_logistic;
};

struct ConvWork {
  v4::Conv2DArgs args;
  Tensor weights, bias;
};

/// The firmware's quantised convolution has per-tensor weights, so each run of filters with one scale is a node.
struct QuantizedConvWork {
  struct Run {
    int64_t first_channel;
    v4::ConvForm form;
    v4::ProductRescale rescale;
    std::vector<int32_t> bias;
    Bytes weights;
  };
  std::vector<Run> runs;
};

/// An operand with a single matrix is broadcast over the batches.
struct MatMulWork {
  v4::MatMulArgs each;
  Tensor bias;
  int32_t batches = 1;
};

/// v4 pools only floats, so a pool of uint8 has scratch memory for whole channels as floats.
struct PoolWork {
  v4::ReduceWindowArgs args;
  v4::Shape4 result;
};

struct ConcatWork {
  v4::ConcatArgs args;
  /// The size of each input along the axis.
  std::vector<uint32_t> sizes;
};

struct TakeWork {
  /// The input around the axis, with `inner` in bytes.
  AxisSplit split;
  std::vector<int64_t> indices;
};

using Work = std::variant<KpuWork, UploadWork, DownloadWork, QuantizeWork, DequantizeWork, TableWork, v4::BinaryArgs,
                          QuantizedBinaryWork, FunctionWork, ConvWork, QuantizedConvWork, MatMulWork, PoolWork,
                          v4::ReduceArgs, v4::SoftmaxArgs, ConcatWork, TakeWork, v4::TransposeArgs,
                          v4::StridedSliceArgs, v4::PadArgs, v4::ResizeArgs>;

struct KmodelCommand final : Command {
  KmodelCommand(Work its_work, DType its_from, DType its_to) : work(std::move(its_work)), from(its_from), to(its_to) {}
  Work work;
  DType from, to;
};

std::shared_ptr<const Command> CommandFor(Work work, DType from = DType::kUInt8, DType to = DType::kUInt8);

/// Null for a step that was meant to be free, such as a join whose parts the planner could not place end to end.
inline const KmodelCommand* CommandOf(const Step& step) {
  return dynamic_cast<const KmodelCommand*>(step.command.get());
}

/// Null if the step does other work.
template <class T>
const T* WorkOf(const Step& step) {
  const KmodelCommand* command = CommandOf(step);
  return command != nullptr ? std::get_if<T>(&command->work) : nullptr;
}

/// A layer that reads the node's first operand.
Layer MakeLayer(const Node& node, Work work);

/// The layer's addresses are left for the writer, which takes them from the step's buffers.
Layer MakeKpuLayer(const KpuLayer& layer, const Value* input);

/// Puts dense CHW bytes at the top left of a canvas with as many channels to a line. Its other pixels are don't-care.
Layer MakeUpload(const Value* dense, const MapShape& source, const MapShape& map);

/// It must directly follow the KPU layer that makes the whole map, since both formats make a download part of that
/// layer.
Layer MakeDownload(const Value* map);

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
