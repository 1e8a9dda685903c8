#include "import/foreign.h"

#include <algorithm>

namespace kiln {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view start;
  /// Somewhere in the file.
  std::string_view marker;
  std::string_view advice;
};

constexpr std::string_view kKeras =
    R"(a Keras model; convert it with model.export("m.onnx", format="onnx") or tf.lite.TFLiteConverter)";
constexpr std::string_view kPyTorch = "a PyTorch file; load it into its model and convert that with torch.onnx.export";
constexpr std::string_view kCaffe = "a Caffe model that is truncated or damaged; download it again";
constexpr std::string_view kTensorFlow = "a TensorFlow graph; convert it with tf.lite.TFLiteConverter or tf2onnx";

// None of these matches ONNX, which starts with 0x08, the tag of its IR version, and then a version above 1.
constexpr Signature kBinaryFiles[] = {
    {"\x89HDF", "", kKeras},
    {"PK\3\4", "model.weights.h5", kKeras},
    {"PK\3\4", "data.pkl", kPyTorch},
    {"PK\3\4", "", "a zip archive; unpack it and give the model inside"},
    {"\x1f\x8b", "", "a gzip archive; unpack it and give the model inside"},
    {"\x80\2", "torch", kPyTorch},
    {"\n", "Placeholder", kTensorFlow},
    {"\x08\1\x12", "tensorflow", kTensorFlow},
    {"\x08\1\x12", "serving_default", kTensorFlow},
    {"\n", "Convolution", kCaffe},
    {"\n", "InnerProduct", kCaffe},
    {"\3\0\0\0"sv, "",
     "a kmodel v3, which is compiled already and which Kiln cannot run; give the model that it was made from"},
};

constexpr Signature kTextFiles[] = {
    {kGitLfsPointer, "", "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"},
    {"<", ">", "a web page, not the model; download the raw file instead of the page that shows it"},
    {"", "base_lr:", "a Caffe solver; give the .caffemodel that it trained"},
    {"[net]", "", "a Darknet network; convert it to ONNX first"},
    {"7767517", "", "an ncnn network; give the ONNX model that it was made from"},
};

template <size_t N>
std::string_view Find(const Signature (&signatures)[N], std::string_view text) {
  const Signature* found = std::ranges::find_if(signatures, [&](const Signature& signature) {
    return text.starts_with(signature.start) && text.find(signature.marker) != std::string_view::npos;
  });
  return found != std::end(signatures) ? found->advice : std::string_view();
}

}  // namespace

std::string_view DescribeForeignFile(ByteView bytes) {
  std::string_view text = AsText(bytes);
  if (text.size() >= 12 && text.substr(4, 4) == "ORTM")
    return "in ONNX Runtime's own format; give the .onnx file that it was made from";
  if (text.size() >= 12 && text.substr(6, 4) == "\0\0{\""sv)
    return "a safetensors file, which has weights but no network; export the model to ONNX";
  if (const std::string_view advice = Find(kBinaryFiles, text); !advice.empty()) return advice;
  // Skips white space and a byte-order mark.
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n\xEF\xBB\xBF"), text.size()));
  return Find(kTextFiles, text);
}

}  // namespace kiln
