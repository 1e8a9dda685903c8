// Converters for pre- and post-processing: pictures and detection.
#include "pipeline/op_kernels.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {
namespace {

using pipeline::KernelFor;

template <Record T>
Tensor Table(const std::vector<T>& records) {
  Tensor table(TensorType{DType::kInt32, {static_cast<int64_t>(records.size() * sizeof(T) / 4)}});
  std::ranges::copy(AsBytes(records), table.mutable_bytes().begin());
  return table;
}

StatusOr<Layer> ConvertImageMake(NodeRef<ImageMake> make) {
  const kernels::ImageMake kernel = KernelFor(make);
  return IsUnpacked(&kernel.frame) ? ConvertToView(make) : LayerOf(kernel, {make.input()});
}

StatusOr<Layer> ConvertResize(NodeRef<Resize> resize) {
  const auto [kernel, columns, rows] = KernelFor(resize);
  return LayerOf(kernel, {resize.input(), Vector(columns), Vector(rows)});
}

StatusOr<Layer> ConvertDetPost(NodeRef<DetPost> post) {
  const auto [kernel, heads, encodings] = KernelFor(post);
  LayerInputs inputs = InputsOf(post);
  inputs.insert(inputs.begin() + DetPost::kFirstTensor, {Table(heads), Table(encodings)});
  return LayerOf(kernel, std::move(inputs));
}

StatusOr<Layer> ConvertDecode(NodeRef<DecodeBoxes> decode) {
  KILN_ASSIGN_OR_RETURN(const pipeline::DecodeKernel made, KernelFor(decode));
  return LayerOf(made.kernel, {decode.input(0), decode.input(1), Table(made.heads), Table(made.terms)});
}

template <class T>
StatusOr<Layer> ConvertWithoutTables(NodeRef<T> node) {
  return LayerOf(KernelFor(node), InputsOf(node));
}

KILN_REGISTER_CONVERTER(kCpu, Converter<ImageMake>{.convert = ConvertImageMake});
KILN_REGISTER_CONVERTER(kCpu, Converter<Resize>{.convert = ConvertResize});
KILN_REGISTER_CONVERTER(kCpu, Converter<WarpAffine>{.convert = ConvertWithoutTables<WarpAffine>});
KILN_REGISTER_CONVERTER(kCpu, Converter<DetPost>{.convert = ConvertDetPost});
KILN_REGISTER_CONVERTER(kCpu, Converter<DecodeBoxes>{.convert = ConvertDecode});
KILN_REGISTER_CONVERTER(kCpu, Converter<SuppressBoxes>{.convert = ConvertWithoutTables<SuppressBoxes>});

}  // namespace
}  // namespace kiln::cpu
