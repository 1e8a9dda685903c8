// The kernels around a network: from a frame to its pixels, and from its heads to boxes.
#include <array>

#include "kernels/boxes.h"
#include "kernels/picture.h"
#include "runtime/cpu/binding.h"

namespace kiln::cpu {
namespace {

using namespace kernels;

constexpr int32_t kMaxSide = 1 << 14;
constexpr int32_t kMaxIndex = 1 << 24;

bool Within(int32_t value, int32_t least, int32_t most) { return value >= least && value <= most; }

// A step's arguments, if it has just so many inputs and outputs.
template <class Params>
std::optional<Params> Exactly(const Step& step, size_t inputs, size_t outputs) {
  return step.outputs.size() == outputs ? Arguments<Params>(step, inputs) : std::nullopt;
}

template <class T>
T* OutAt(const StepBuffers& buffers, size_t index) {
  return reinterpret_cast<T*>(buffers.outputs[index]);
}

bool TurnsFrameInto(const Step& step, const FrameParams& frame, int32_t width, int32_t height) {
  constexpr int kPixelBytes[] = {3, 3, 3, 2, 2, 1};
  return frame.format <= FrameFormat::kGrey && (frame.channels == 1 || frame.channels == 3) &&
         std::ranges::all_of(std::array{frame.width, frame.height, width, height},
                             [](int32_t side) { return Within(side, 1, kMaxSide); }) &&
         Holds(step.inputs[0], frame.width, frame.height, kPixelBytes[static_cast<size_t>(frame.format)]) &&
         Holds(step.outputs[0], width, height, frame.channels);
}

Prepared PrepareImageMake(const Step& step, const KernelSet&) {
  const auto p = Exactly<FrameParams>(step, 1, 1);
  return p && TurnsFrameInto(step, *p, p->width, p->height) ? Bind(MakeImage, *p) : std::nullopt;
}

Prepared PrepareResize(const Step& step, const KernelSet&) {
  const auto fits = [](const ResizeAxisParams& axis, int32_t frame, const Buffer& table) {
    return Within(axis.kept, 1, frame) && Within(axis.start, 0, frame - axis.kept) && Within(axis.made, 1, axis.size) &&
           Within(axis.taps, 1, axis.kept) && Holds(table, axis.made, axis.taps + 1, 4);
  };
  const auto p = Exactly<ResizeParams>(step, 3, 1);
  if (!p || !TurnsFrameInto(step, p->frame, p->x.size, p->y.size) || !fits(p->x, p->frame.width, step.inputs[1]) ||
      !fits(p->y, p->frame.height, step.inputs[2]) || step.scratch.bytes < ResizeScratchBytes(*p)) {
    return std::nullopt;
  }
  return Infallible([p = *p](const StepBuffers& b) {
    ResizeFrame(p, b.inputs[0], In<uint32_t>(b, 1), In<uint32_t>(b, 2), b.outputs[0], b.scratch);
  });
}

Prepared PrepareWarp(const Step& step, const KernelSet&) {
  const auto p = Exactly<WarpParams>(step, 2, 1);
  const bool fits = p && TurnsFrameInto(step, p->frame, p->width, p->height) && Holds(step.inputs[1], 6, kFloat);
  return fits ? Bind(WarpFrame, *p) : std::nullopt;
}

Prepared PrepareDetPost(const Step& step, const KernelSet&) {
  constexpr size_t kFirstTensor = 4;
  const auto p = Arguments<DetPostParams>(step, kFirstTensor + 1, kMaxHeadTensors - 1);
  if (!p || step.outputs.size() != 4) return std::nullopt;
  for (size_t i = 0; i < kMaxHeadTensors; ++i) {
    const bool is_there = kFirstTensor + i < step.inputs.size();
    if (p->tensor_bytes[i] != (is_there ? step.inputs[kFirstTensor + i].bytes : 0)) return std::nullopt;
  }
  const bool has_score = p->class_values > 0 ? Within(p->first_class, 0, p->class_values - 1) : p->has_objectness == 1;
  if (!has_score || !Within(p->has_objectness, 0, 1) || !Within(p->class_values, 0, kMaxIndex) ||
      !Within(p->box_values, 0, kMaxIndex) || !Within(p->keypoint_values, 0, kMaxIndex) || p->capacity < 1 ||
      !Holds(step.inputs[0], kFloat) || !Holds(step.inputs[1], p->heads, 4) ||
      !Holds(step.inputs[2], p->heads, int{sizeof(HeadTable)}) ||
      !Holds(step.inputs[3], p->encodings, int{sizeof(HeadEncoding)}) ||
      !Holds(step.outputs[0], p->capacity, kRecordHeader + p->box_values + p->keypoint_values, kFloat) ||
      !Holds(step.outputs[1], 4) || !Holds(step.outputs[2], 4) || !Holds(step.outputs[3], p->heads, 4)) {
    return std::nullopt;
  }
  return [p = *p](const StepBuffers& b) {
    std::array<const void*, kMaxHeadTensors> tensors{};
    std::ranges::copy(b.inputs.subspan(kFirstTensor), tensors.begin());
    const bool sound =
        PickCells(p, In(b), In<int32_t>(b, 1), In<HeadTable>(b, 2), In<HeadEncoding>(b, 3), tensors.data(), Out(b),
                  OutAt<int32_t>(b, 1), OutAt<int32_t>(b, 2), OutAt<int32_t>(b, 3));
    return sound ? OkStatus() : Invalid("the table of heads is damaged; compile the model again");
  };
}

Prepared PrepareDecode(const Step& step, const KernelSet&) {
  const auto p = Exactly<DecodeParams>(step, 4, 1);
  if (!p || p->capacity < 1 || !Within(p->heads, 1, kMaxIndex) || !Within(p->bins, 1, kMaxIndex) || p->keypoints < 0 ||
      p->keypoint_size < 2) {
    return std::nullopt;
  }
  double terms = 0;
  for (const int32_t length : {p->first_terms, p->second_terms, p->keypoint_terms}) {
    if (length < 1) return std::nullopt;
    terms += length;
  }
  const double points = static_cast<double>(p->keypoints) * p->keypoint_size;
  const bool fits = Holds(step.inputs[0], p->capacity, kRecordHeader + 4 * p->bins + points, kFloat) &&
                    Holds(step.inputs[1], 4) && Holds(step.inputs[2], p->heads, int{sizeof(HeadGeometry)}) &&
                    Holds(step.inputs[3], terms, int{sizeof(FormulaTerm)}) &&
                    Holds(step.outputs[0], p->capacity, kBoxHeader + points, kFloat);
  return fits ? Bind(DecodeRecords, *p, "a record names no head; compile the model again") : std::nullopt;
}

Prepared PrepareSuppress(const Step& step, const KernelSet&) {
  const auto p = Exactly<SuppressParams>(step, 2, 2);
  if (!p || p->row < kBoxHeader) return std::nullopt;
  for (const std::vector<Buffer>& list : {step.inputs, step.outputs}) {
    if (!Holds(list[0], p->capacity, p->row, kFloat) || !Holds(list[1], 4)) return std::nullopt;
  }
  return Infallible(
      [p = *p](const StepBuffers& b) { SuppressOverlaps(p, In(b), In<int32_t>(b, 1), Out(b), OutAt<int32_t>(b, 1)); });
}

}  // namespace

KernelTable PipelineKernels() {
  return {{"image_make", PrepareImageMake}, {"resize", PrepareResize},       {"warp_affine", PrepareWarp},
          {"det_post", PrepareDetPost},     {"decode_boxes", PrepareDecode}, {"nms", PrepareSuppress}};
}

}  // namespace kiln::cpu
