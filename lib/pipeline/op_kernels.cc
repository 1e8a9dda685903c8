#include "pipeline/op_kernels.h"

#include "pipeline/ops/formula.h"

namespace kiln::pipeline {
namespace {

// The kernels depend on nothing, so they have codes and limits of their own.
static_assert(kernels::kGrey == static_cast<int>(PixelFormat::kGrey));
static_assert(kernels::kTermPower == static_cast<int>(Formula::Code::kPower));
static_assert(kernels::kScoreSoftmax == static_cast<int>(ScoreFunction::kSoftmax));
static_assert(kernels::kResizeWeightBits == Taps::kWeightBits && kernels::kMaxFormulaTerms == Formula::kMaxTerms);
static_assert(kernels::kMaxHeadTensors == DetPost::kMaxTensors && kernels::kNoLevel == DetPost::kNoLevel);

kernels::FrameParams ToFrameParams(const ImageMake& source, const Value* operand) {
  const Frame frame = source.FrameOf(operand->shape());
  return {static_cast<int32_t>(frame.format), Narrow(frame.width), Narrow(frame.height), Narrow(source.channels)};
}

// The element type and encodings of a tensor, which all parts that lie in it share.
kernels::HeadPart DescribeStorage(const TensorType& type, std::vector<kernels::ByteEncoding>& encodings) {
  const Quantization encoding = type.quantization.value_or(Quantization::PerTensor(1, 0));
  const kernels::HeadPart part{
      .storage = type.dtype == DType::kUInt8  ? kernels::kStoredUInt8
                 : type.dtype == DType::kInt8 ? kernels::kStoredInt8
                                              : kernels::kStoredFloat32,
      .first_encoding = static_cast<uint32_t>(encodings.size()),
      .run = static_cast<uint32_t>(encoding.per_axis() ? SplitAtAxis(type.shape, encoding.axis).inner : 1),
      .encodings = static_cast<uint32_t>(encoding.scales.size())};
  for (size_t i = 0; i < encoding.scales.size(); ++i)
    encodings.push_back({encoding.scales[i], encoding.zero_points[i]});
  return part;
}

}  // namespace

kernels::ImageMake KernelFor(NodeRef<ImageMake> make) { return {ToFrameParams(*make, make.input())}; }

kernels::WarpAffine KernelFor(NodeRef<WarpAffine> warp) {
  return {{ToFrameParams(warp->source, warp.input()), Narrow(warp->width), Narrow(warp->height)}};
}

kernels::Nms KernelFor(NodeRef<SuppressBoxes> nms) {
  const Shape& list = nms.result()->shape();
  return {{nms->iou_threshold, nms->per_class}, Narrow(list[0]), Narrow(list[1])};
}

ResizeKernel KernelFor(NodeRef<Resize> resize) {
  const Taps columns = resize->column_taps();
  const Taps rows = resize->row_taps();
  const auto axis = [](auto... numbers) { return kernels::ResizeAxis{Narrow(numbers)...}; };
  const kernels::ResizeParams params{
      ToFrameParams(resize->source, resize.input()),
      axis(resize->left, resize->kept_width, resize->new_width, resize->width, columns.count),
      axis(resize->top, resize->kept_height, resize->new_height, resize->height, rows.count), Narrow(resize->fill)};
  return {{params}, columns.table, rows.table};
}

DetPostKernel KernelFor(NodeRef<DetPost> post) {
  const std::vector<TensorType> types = post.node().input_types();
  const auto factor = [](const ScoreFactor& from) {
    return kernels::ScoreFactorParams{static_cast<int32_t>(from.function), from.power};
  };
  kernels::DetPostParams params{Narrow(post->sizes[DetPost::kBox]),
                                Narrow(post->sizes[DetPost::kKeypoints]),
                                Narrow(post->sizes[DetPost::kObjectness]),
                                Narrow(post->sizes[DetPost::kClasses]),
                                Narrow(post->first_class()),
                                factor(post->objectness),
                                factor(post->classes),
                                Narrow(post->capacity),
                                Narrow(std::ssize(post->cells))};
  std::vector<kernels::HeadPart> storage;
  std::vector<kernels::ByteEncoding> encodings;
  for (const TensorType& type : Types(types).subspan(DetPost::kFirstTensor)) {
    params.tensor_bytes[storage.size()] = Narrow(type.byte_size());
    storage.push_back(DescribeStorage(type, encodings));
  }
  params.tensors = Narrow(std::ssize(storage));
  params.encodings = Narrow(std::ssize(encodings));

  std::vector<kernels::HeadTable> heads;
  for (size_t head = 0; head < post->cells.size(); ++head) {
    const auto locate = [&](DetPost::Part which) {
      const DetPost::View view = post->view(head, which);
      kernels::HeadPart part = storage[view.operand - DetPost::kFirstTensor];
      std::tie(part.tensor, part.first, part.cell_stride, part.value_stride) =
          std::tuple(view.operand - DetPost::kFirstTensor, view.first, view.cell_stride, view.value_stride);
      return part;
    };
    kernels::HeadTable& table = heads.emplace_back(
        kernels::HeadTable{locate(DetPost::kBox), locate(DetPost::kKeypoints), locate(DetPost::kObjectness),
                           locate(DetPost::kClasses), static_cast<uint32_t>(post->cells[head])});
    if (const std::optional<DetPost::Levels> levels = post->GateLevels(head, types)) {
      table.has_levels = 1;
      table.levels = {levels->scale, levels->zero_point};
    }
  }
  return {{params}, std::move(heads), std::move(encodings)};
}

StatusOr<DecodeKernel> KernelFor(NodeRef<DecodeBoxes> decode) {
  std::vector<kernels::FormulaTerm> terms;
  std::vector<int32_t> lengths;
  for (const std::string& text : {decode->first, decode->second, decode->keypoint}) {
    KILN_ASSIGN_OR_RETURN(const Formula formula, Formula::Parse(text));
    for (const auto [code, number] : formula.terms) terms.push_back({static_cast<uint32_t>(code), number});
    lengths.push_back(Narrow(std::ssize(formula.terms)));
  }
  const Shape& list = decode.result()->shape();
  const auto axis = [&](size_t i) { return kernels::BoxAxis{decode->input[i], decode->scale[i], decode->offset[i]}; };
  const kernels::DecodeParams params{Narrow(list[0]),
                                     Narrow(decode->head_count()),
                                     decode->corners,
                                     decode->y_first,
                                     Narrow(decode->bins),
                                     Narrow((list[1] - DecodeBoxes::kRowHeader) / decode->keypoint_size),
                                     Narrow(decode->keypoint_size),
                                     lengths[0],
                                     lengths[1],
                                     lengths[2],
                                     {axis(0), axis(1)},
                                     decode->keypoint_logits};
  const auto count = static_cast<uint64_t>(decode->head_count());
  return DecodeKernel{
      {params}, ByteReader(AsBytes(decode->heads)).ReadArray<kernels::HeadGeometry>(count), std::move(terms)};
}

}  // namespace kiln::pipeline
