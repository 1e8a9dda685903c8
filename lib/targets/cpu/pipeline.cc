// The ops around a network.
#include "kernels/boxes.h"
#include "kernels/picture.h"
#include "kiln/ir/formula.h"
#include "kiln/ir/ops/detection.h"
#include "kiln/ir/ops/picture.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {
namespace {

// The kernels depend on nothing, so they have codes and limits of their own.
static_assert(static_cast<int>(kernels::FrameFormat::kGrey) == static_cast<int>(PixelFormat::kGrey));
static_assert(static_cast<int>(kernels::FormulaTerm::kPower) == static_cast<int>(Formula::Code::kPower));
static_assert(kernels::kResizeWeightBits == Taps::kWeightBits && kernels::kMaxFormulaTerms == Formula::kMaxTerms);
static_assert(kernels::kMaxHeadTensors == DetPost::kMaxTensors && kernels::kNoLevel == DetPost::kNoLevel);

template <Record T>
Tensor Table(const std::vector<T>& records) {
  Tensor table(TensorType{DType::kInt32, {static_cast<int64_t>(records.size() * sizeof(T) / 4)}});
  std::ranges::copy(AsBytes(records), table.mutable_bytes().begin());
  return table;
}

kernels::FrameParams ToFrameParams(const ImageMake& source, const Value* operand) {
  const Frame frame = source.FrameOf(operand->shape());
  return {static_cast<kernels::FrameFormat>(frame.format), Narrow(frame.width), Narrow(frame.height),
          Narrow(source.channels)};
}

StatusOr<Layer> ConvertImageMake(NodeRef<ImageMake> make) {
  const kernels::FrameParams params = ToFrameParams(*make, make.input());
  if (kernels::IsUnpacked(params)) return ConvertToView(make);
  return Layer{.kernel = "image_make", .arguments = ToBytes(params), .inputs = {make.input()}};
}

StatusOr<Layer> ConvertResize(NodeRef<Resize> resize) {
  const Taps columns = resize->column_taps();
  const Taps rows = resize->row_taps();
  const auto axis = [](auto... numbers) { return kernels::ResizeAxisParams{Narrow(numbers)...}; };
  const kernels::ResizeParams params{
      ToFrameParams(resize->source, resize.input()),
      axis(resize->left, resize->kept_width, resize->new_width, resize->width, columns.count),
      axis(resize->top, resize->kept_height, resize->new_height, resize->height, rows.count), Narrow(resize->fill)};
  return Layer{.kernel = "resize",
               .arguments = ToBytes(params),
               .inputs = {resize.input(), Vector(columns.table), Vector(rows.table)},
               .scratch_bytes = kernels::ResizeScratchBytes(params)};
}

StatusOr<Layer> ConvertWarp(NodeRef<WarpAffine> warp) {
  const kernels::WarpParams params{ToFrameParams(warp->source, warp.input()), Narrow(warp->width),
                                   Narrow(warp->height)};
  return Layer{.kernel = "warp_affine", .arguments = ToBytes(params), .inputs = {warp.input(0), warp.input(1)}};
}

// How a tensor is stored, as every part that lies in it has it.
kernels::HeadPart DescribeStorage(const TensorType& type, std::vector<kernels::HeadEncoding>& encodings) {
  using enum kernels::HeadStorage;
  const Quantization encoding = type.quantization.value_or(Quantization::PerTensor(1, 0));
  const kernels::HeadPart part{
      .storage = type.dtype == DType::kUInt8  ? kUInt8
                 : type.dtype == DType::kInt8 ? kInt8
                                              : kFloat32,
      .first_encoding = static_cast<uint32_t>(encodings.size()),
      .run = static_cast<uint32_t>(encoding.per_axis() ? SplitAtAxis(type.shape, encoding.axis).inner : 1),
      .encodings = static_cast<uint32_t>(encoding.scales.size())};
  for (size_t i = 0; i < encoding.scales.size(); ++i)
    encodings.push_back({encoding.scales[i], encoding.zero_points[i]});
  return part;
}

StatusOr<Layer> ConvertDetPost(NodeRef<DetPost> post) {
  const std::vector<TensorType> types = post.node().input_types();
  const auto factor = [](const ScoreFactor& from) {
    return kernels::ScoreFactorParams{static_cast<kernels::ScoreCode>(from.function), from.power};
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
  std::vector<kernels::HeadEncoding> encodings;
  for (const TensorType& type : Types(types).subspan(DetPost::kFirstTensor)) {
    params.tensor_bytes[storage.size()] = Narrow(type.byte_size());
    storage.push_back(DescribeStorage(type, encodings));
  }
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
  Layer layer{.kernel = "det_post",
              .arguments = ToBytes(params),
              .inputs = {post.input(0), post.input(1), Table(heads), Table(encodings)}};
  for (const Value* tensor : post.node().inputs().subspan(DetPost::kFirstTensor)) layer.inputs.emplace_back(tensor);
  return layer;
}

StatusOr<Layer> ConvertDecode(NodeRef<DecodeBoxes> decode) {
  std::vector<kernels::FormulaTerm> terms;
  std::vector<int32_t> lengths;
  for (const std::string& text : {decode->first, decode->second, decode->keypoint}) {
    KILN_ASSIGN_OR_RETURN(const Formula formula, Formula::Parse(text));
    for (const auto [code, number] : formula.terms)
      terms.push_back({static_cast<kernels::FormulaTerm::Code>(code), number});
    lengths.push_back(Narrow(std::ssize(formula.terms)));
  }
  const Shape& list = decode.result()->shape();
  const auto axis = [&](size_t i) {
    return kernels::BoxAxisParams{decode->input[i], decode->scale[i], decode->offset[i]};
  };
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
                                     {axis(0), axis(1)}};
  return Layer{.kernel = "decode_boxes",
               .arguments = ToBytes(params),
               .inputs = {decode.input(0), decode.input(1), Vector(decode->heads), Table(terms)}};
}

StatusOr<Layer> ConvertSuppress(NodeRef<SuppressBoxes> nms) {
  const Shape& list = nms.result()->shape();
  const kernels::SuppressParams params{Narrow(list[0]), Narrow(list[1]), nms->iou_threshold, nms->per_class};
  return Layer{.kernel = "nms", .arguments = ToBytes(params), .inputs = {nms.input(0), nms.input(1)}};
}

KILN_REGISTER_CONVERTER(kCpu, Converter<ImageMake>{.convert = ConvertImageMake});
KILN_REGISTER_CONVERTER(kCpu, Converter<Resize>{.convert = ConvertResize});
KILN_REGISTER_CONVERTER(kCpu, Converter<WarpAffine>{.convert = ConvertWarp});
KILN_REGISTER_CONVERTER(kCpu, Converter<DetPost>{.convert = ConvertDetPost});
KILN_REGISTER_CONVERTER(kCpu, Converter<DecodeBoxes>{.convert = ConvertDecode});
KILN_REGISTER_CONVERTER(kCpu, Converter<SuppressBoxes>{.convert = ConvertSuppress});

}  // namespace
}  // namespace kiln::cpu
