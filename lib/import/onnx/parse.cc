// Protobuf would copy every weight into a string, so the messages that hold them are taken apart here.
#include "import/onnx/parse.h"

#include <google/protobuf/io/coded_stream.h>

#include "import/onnx/dynamic_quantization.h"
#include "import/onnx/importer.h"

namespace kiln::onnx_import {
namespace {

using kiln_onnx::GraphProto;
using kiln_onnx::TensorProto;

// Merges all but the fields of one number, whose contents go to `take`. From any field that is neither a varint nor
// delimited, it leaves the rest to protobuf.
bool MergeExcept(ByteView bytes, uint32_t field, google::protobuf::MessageLite& message,
                 const std::function<bool(ByteView)>& take) {
  constexpr uint32_t kVarint = 0, kDelimited = 2;
  if (bytes.size() > std::numeric_limits<int>::max()) return false;
  google::protobuf::io::CodedInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
  size_t merged = 0;
  for (;;) {
    const size_t start = stream.CurrentPosition();
    const uint32_t tag = stream.ReadTag();
    uint64_t number = 0;
    if (tag == 0 || (tag % 8 != kVarint && tag % 8 != kDelimited) || !stream.ReadVarint64(&number)) break;
    if (tag % 8 == kVarint) continue;
    const size_t contents = stream.CurrentPosition();
    if (number > bytes.size() - contents || !stream.Skip(static_cast<int>(number))) return false;
    if (tag / 8 != field) continue;
    if (!Merge(bytes.subspan(merged, start - merged), message) || !take(bytes.subspan(contents, number))) return false;
    merged = contents + number;
  }
  return Merge(bytes.subspan(merged), message);
}

bool AddWeight(ByteView bytes, const std::shared_ptr<const void>& owner, ParsedModel& model) {
  TensorProto& proto = *model.proto.mutable_graph()->add_initializer();
  std::optional<ByteView> raw;
  if (!MergeExcept(bytes, TensorProto::kRawDataFieldNumber, proto, [&](ByteView data) { return raw = data, true; }))
    return false;
  if (!raw) return true;
  const std::optional<Tensor> tensor =
      proto.data_location() == TensorProto::EXTERNAL ? std::nullopt : LargeWeight(proto, {*raw, owner});
  if (tensor) {
    model.weights.emplace(&proto, *tensor);
  } else {
    proto.set_raw_data(std::string(AsText(*raw)));
  }
  return true;
}

}  // namespace

StatusOr<std::shared_ptr<const ParsedModel>> Parse(const MappedFile& file) {
  auto model = std::make_shared<ParsedModel>();
  const bool is_parsed =
      MergeExcept(file.bytes, kiln_onnx::ModelProto::kGraphFieldNumber, model->proto, [&](ByteView graph) {
        return MergeExcept(graph, GraphProto::kInitializerFieldNumber, *model->proto.mutable_graph(),
                           [&](ByteView weight) { return AddWeight(weight, file.owner, *model); });
      });
  // The opsets follow the graph in the file, so a file that is cut between the two parses but has none.
  if (!is_parsed || !model->proto.has_graph() || model->proto.opset_import().empty()) {
    return Invalid("this is not a whole ONNX, TFLite or Caffe model: it is truncated, damaged or of another format");
  }
  RestateDynamicProducts(*model->proto.mutable_graph());
  return model;
}

}  // namespace kiln::onnx_import
