// Walks a Caffe network. A value is null if its layer was refused.
#include "import/caffe/importer.h"

#include <algorithm>

#include "base/text_file.h"
#include "import/caffe/files.h"
#include "import/caffe/layer.h"
#include "import/caffe/network.h"
#include "kiln/base/cancellation.h"
#include "kiln/base/text.h"

namespace kiln::caffe_import {
namespace {

using Names = std::vector<std::string>;

class Importer {
 public:
  // `weights` may be null.
  Importer(Network network, const Message* weights, const ImportOptions& options)
      : network_(std::move(network)), options_(options), has_weights_(weights != nullptr), builder_(options) {
    for (const Message* layer : has_weights_ ? LayersOf(*weights) : std::vector<const Message*>()) {
      const Message& trained = layer->Has("layer") ? layer->Nested("layer") : *layer;
      if (trained.Has("blobs")) trained_[trained.Text("name")] = &trained;
    }
  }

  StatusOr<Graph> Run() {
    const auto exists = [&](const std::string& name) {
      const auto gives = [&](const SourceNode& node) { return std::ranges::count(node.outputs, name) > 0; };
      return std::ranges::any_of(network_.nodes, gives) ||
             std::ranges::count(network_.inputs, name, &DeclaredInput::name) > 0;
    };
    KILN_ASSIGN_OR_RETURN(const WantedTensors wanted, builder_.Wanted(network_.outputs, exists));
    const std::vector<bool> needed = NeededNodes(network_.nodes, wanted.names);
    KILN_RETURN_IF_ERROR(ImportInputs(needed, wanted.names));

    Names computed;
    for (size_t i = 0; i < needed.size(); ++i) {
      if (needed[i]) ImportOrRefuse(network_.layers[i], network_.nodes[i]);
      for (const std::string& name : network_.nodes[i].outputs) {
        if (values_[name] != nullptr && values_[name]->constant() == nullptr) computed.push_back(name);
      }
    }
    KILN_RETURN_IF_ERROR(builder_.CheckRefusals(SuggestCut(network_.nodes, wanted.names, computed)));
    Values results;
    for (const std::string& name : wanted.names) results.push_back(values_[name]);
    return builder_.FinishWith(wanted, results);
  }

 private:
  // Only inputs that are read are imported, which leaves out the labels of a training network.
  Status ImportInputs(const std::vector<bool>& needed, const Names& wanted) {
    std::set<std::string> read(wanted.begin(), wanted.end());
    for (size_t i = 0; i < needed.size(); ++i) {
      if (needed[i]) read.insert(network_.nodes[i].inputs.begin(), network_.nodes[i].inputs.end());
    }
    std::vector<DeclaredInput> inputs = network_.inputs;
    std::erase_if(inputs, [&](const DeclaredInput& input) { return read.erase(input.name) == 0; });
    for (const DeclaredInput& input : inputs) {
      if (input.shape || !options_.input_shapes.empty() || options_.known_input) continue;
      return Invalid(
          "this is the network as it was trained, and the shape of its input is not stated; give the deployed "
          "one with --prototxt, or --input-shape %s=1xCxHxW",
          Printable(input.name));
    }
    if (!network_.preprocessing.empty())
      builder_.Note(Formatted("in training, the data layer %s; --mean, --std and --bgr compile such steps in",
                              network_.preprocessing));
    KILN_ASSIGN_OR_RETURN(const Values values, builder_.AddInputs(inputs));
    for (size_t i = 0; i < inputs.size(); ++i) {
      values_[inputs[i].name] = values[i];
      Shape one = values[i]->shape();
      if (one.size() != 4 || std::exchange(one[0], 1) == 1 || !options_.input_shapes.empty()) continue;
      builder_.Note(Formatted(
          "input %s takes a batch of %d. For one picture at a time, as the K210's KPU needs, give --input-shape %s=%s",
          Quoted(inputs[i].name), values[i]->shape()[0], Printable(inputs[i].name), ToString(one)));
    }
    return OkStatus();
  }

  void ImportOrRefuse(const Network::Layer& layer, SourceNode& node) {
    CancellationPoint();
    builder_.BeginNode(layer.name);
    if (options_.on_tensor_name && layer.name != node.outputs[0]) options_.on_tensor_name(layer.name, node.outputs[0]);
    const StatusOr<Values> results = ImportLayer(layer, node);
    node.refused = !results.ok();
    if (node.refused) builder_.Refuse(layer.name, Printable(layer.type), results.status());
    for (size_t i = 0; i < node.outputs.size(); ++i) values_[node.outputs[i]] = results.ok() ? (*results)[i] : nullptr;
  }

  StatusOr<Values> ImportLayer(const Network::Layer& source, const SourceNode& node) {
    const LayerRow* row = FindLayer(source.type);
    if (row == nullptr) return Unsupported("the layer is not supported");
    // At inference another layer may replace a training-only one, and a snapshot does not hold that. For BatchNorm and
    // Dropout the replacement is known.
    if (!source.was_loss && !IsForInference(*source.message) && row->type != "BatchNorm" && row->type != "Dropout")
      return Invalid("it is only for training; give the deployed network with --prototxt");
    // An unknown field, from a fork of Caffe, could change the meaning. If the layer has no parameters, an unknown
    // field beside them could be those parameters under another number.
    const Message &message = *source.message, &parameters = message.Nested(row->field);
    if (const std::string& unknown = (message.Has(row->field) ? parameters : message).unknown;
        !unknown.empty() && !source.was_loss) {
      return Unsupported("it has a field that Kiln does not know, %s%s", unknown,
                         unknown.starts_with("number") ? "; give the network's text with --prototxt" : "");
    }
    if (node.inputs.empty()) return Invalid("it has no bottom");
    if (node.inputs.size() > row->most_bottoms) return Unsupported("it may have at most %d bottoms", row->most_bottoms);

    const auto trained = trained_.find(source.name);
    CaffeLayer layer{builder_, parameters,          trained != trained_.end() ? trained->second : nullptr,
                     {},       node.outputs.size(), message.Text("phase") == "TRAIN"};
    for (const std::string& name : node.inputs) {
      if (layer.bottoms.emplace_back(values_[name]) == nullptr) return Values(node.outputs.size());
      if (builder_.IsOpen(values_[name])) return Unsupported("the length of %s depends on the data", Quoted(name));
    }
    if (!has_weights_ && (row->field == "convolution_param" || row->field == "inner_product_param"))
      return absl::NotFoundError(
          "no .caffemodel was found for its weights; give that as the model, and this file with --prototxt");
    Values results(1);
    if (row->import.index() == 0) {
      KILN_ASSIGN_OR_RETURN(results[0], std::get<0>(row->import)(layer));
    } else {
      KILN_ASSIGN_OR_RETURN(results, std::get<1>(row->import)(layer));
    }
    if (results.size() != node.outputs.size())
      return Unsupported("it gives %d tops, not %d", results.size(), node.outputs.size());
    return results;
  }

  Network network_;
  const ImportOptions& options_;
  bool has_weights_;
  ModelBuilder builder_;
  std::map<std::string, const Message*> trained_;
  std::map<std::string, Value*> values_;
};

StatusOr<Graph> Import(const CaffeFile& given, const ImportOptions& options) {
  KILN_ASSIGN_OR_RETURN(const std::optional<CaffeFile> partner, OpenPartner(given, options));
  const CaffeFile& described = partner && !given.is_text ? *partner : given;
  const Message* weights = !given.is_text ? given.net.get() : partner ? partner->net.get() : nullptr;
  KILN_ASSIGN_OR_RETURN(Network network, ReadNetwork(*described.net, described.is_text));
  return Importer(std::move(network), weights, options).Run();
}

}  // namespace

// Protobuf has no signature, so a binary file counts if it holds layers with names. An ONNX file is told by its first
// tag.
StatusOr<ModelImporter> Open(const MappedFile& file) {
  constexpr uint8_t kOnnxStart = 8;
  if (file.bytes[0] == kOnnxStart) return ModelImporter();
  const std::optional<std::string> converted = FromUtf16(file.bytes);
  const bool is_text = StartsAsText(converted ? *converted : AsText(file.bytes), NetSchema());
  const StatusOr<CaffeFile> parsed = CaffeFile::Parse(file, is_text);
  const auto is_named = [](const Message* layer) { return layer->Has("name") || layer->Has("layer"); };
  if (!parsed.ok())
    return is_text || absl::IsResourceExhausted(parsed.status()) ? parsed.status()
                                                                 : StatusOr<ModelImporter>(ModelImporter());
  if (!is_text && std::ranges::none_of(LayersOf(*parsed->net), is_named)) return ModelImporter();
  return [given = *parsed](const ImportOptions& options) { return Import(given, options); };
}

}  // namespace kiln::caffe_import
