#include "import/caffe/layer.h"

#include <absl/strings/ascii.h>

namespace kiln {
namespace caffe_import {
namespace {

const LayerRows& AllLayers() {
  static const LayerRows kAll = [] {
    LayerRows all;
    for (const auto family : {DetectionLayers, ElementwiseLayers, ShapeLayers, WeightAndWindowLayers})
      std::ranges::copy(family(), std::back_inserter(all));
    std::ranges::sort(all, {}, &LayerRow::type);
    return all;
  }();
  return kAll;
}

StatusOr<Tensor> ReadBlob(const Message& blob, Shape shape) {
  const DType dtype = blob.Has("double_data") ? DType::kFloat64 : DType::kFloat32;
  const std::span<const Message::Entry> runs = blob.All(dtype == DType::kFloat64 ? "double_data" : "data");
  if (runs.size() != 1) return Invalid("its weights are not one packed list");
  KILN_ASSIGN_OR_RETURN(const Tensor values,
                        Tensor::FromBytes({dtype, {std::ssize(runs[0].weights) / SizeOf(dtype)}}, runs[0].weights));
  Shape stated = blob.Nested("shape").Numbers<int64_t>("dim");
  if (!blob.Has("shape"))
    stated = {blob.Int("num", 1), blob.Int("channels", 1), blob.Int("height", 1), blob.Int("width", 1)};

  const Shape wanted = shape;
  std::ranges::replace(shape, -1, values.size());
  KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, shape}));
  const auto sizes_above_one = [](Shape sizes) { return std::erase(sizes, 1), sizes; };
  if (ElementCount(shape) == values.size() && (wanted != shape || sizes_above_one(stated) == sizes_above_one(shape)))
    return CastTo(values, DType::kFloat32).ViewAs({DType::kFloat32, shape});
  return Invalid(
      "it needs weights of %s, and the .caffemodel has %s; check the input's size, and that the files belong together",
      ToString(wanted), ToString(stated));
}

}  // namespace

Expr CaffeLayer::input(size_t index) const {
  return {builder, index < bottoms.size() ? Built(bottoms[index])
                                          : Invalid("it needs %d bottoms, but has %d", index + 1, bottoms.size())};
}

Expr CaffeLayer::Weights(size_t index, const Shape& shape) const {
  if (trained == nullptr || index >= trained->All("blobs").size())
    return {
        builder,
        Invalid(
            "the .caffemodel lacks weights for a layer of this name; give the one that was trained with this network")};
  const StatusOr<Tensor> values = ReadBlob(*trained->All("blobs")[index].message, shape);
  return {builder, values.ok() ? Built(builder.Constant(*values)) : values.status()};
}

Shape CaffeLayer::PerChannel() const {
  Shape sizes(shape().size(), 1);
  if (sizes.size() > 1) sizes[1] = -1;
  return sizes;
}

std::string PlainType(std::string_view type) {
  std::string plain = absl::AsciiStrToUpper(std::string(type));
  std::erase(plain, '_');
  return plain;
}

const LayerRow* FindLayer(std::string_view type) {
  const auto found =
      std::ranges::find(AllLayers(), PlainType(type), [](const LayerRow& row) { return PlainType(row.type); });
  return found != AllLayers().end() ? &*found : nullptr;
}

}  // namespace caffe_import

std::vector<SourceOperator> CaffeOperators() {
  std::vector<SourceOperator> operators;
  for (const caffe_import::LayerRow& row : caffe_import::AllLayers())
    operators.push_back({std::string(row.type), row.limits});
  return operators;
}

}  // namespace kiln
