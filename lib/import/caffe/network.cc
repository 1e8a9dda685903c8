#include "import/caffe/network.h"

#include <algorithm>

#include "import/caffe/layer.h"
#include "kiln/base/text.h"

namespace kiln::caffe_import {
namespace {

bool HoldsForInference(const Message::Entry& entry) {
  const Message& rule = *entry.message;
  return rule.Text("phase", "TEST") == "TEST" && rule.Int("min_level", 0) <= 0 && rule.Int("max_level", 0) >= 0 &&
         !rule.Has("stage");
}

std::string DescribePreprocessing(const Message& transform) {
  std::vector<std::string> steps, means;
  for (const double mean : transform.Numbers<double>("mean_value")) means.push_back(Formatted("%g", mean));
  if (!means.empty()) steps.push_back("subtracted " + Join(means, ","));
  if (transform.Has("mean_file")) steps.push_back("subtracted the picture in " + Quoted(transform.Text("mean_file")));
  if (transform.Real("scale", 1) != 1) steps.push_back(Formatted("divided by %g", 1 / transform.Real("scale", 1)));
  return Join(steps, " and ");
}

class NetworkReader {
 public:
  StatusOr<Network> Read(const Message& net, bool has_both_phases) {
    std::vector<const Message*> layers = LayersOf(net);
    if (has_both_phases) std::erase_if(layers, [](const Message* layer) { return !IsForInference(*layer); });
    for (const Message* layer : layers) {
      if (layer->Has("layer"))
        return Unsupported("its layers have Caffe's oldest form; give a newer .prototxt with --prototxt");
      for (const std::string& top : IsSource(*layer) ? std::vector<std::string>() : layer->Texts("top"))
        ++writes_left_[top];
    }
    const Ints sizes = net.Numbers<int64_t>("input_dim");
    for (size_t i = 0; const std::string& name : net.Texts("input")) {
      AddInput(name, net.All("input_shape"), i);
      if (sizes.size() >= 4 * ++i) network_.inputs.back().shape = Shape(&sizes[4 * (i - 1)], &sizes[4 * (i - 1)] + 4);
    }
    for (const Message* layer : layers) Add(*layer);
    KILN_RETURN_IF_ERROR(CheckNames());
    if (network_.outputs.empty()) {
      for (const SourceNode& node : network_.nodes)
        std::ranges::copy_if(node.outputs, std::back_inserter(network_.outputs),
                             [&](const std::string& name) { return !read_.contains(name); });
    }
    return std::move(network_);
  }

 private:
  static bool IsSource(const Message& layer) {
    const std::string type = PlainType(layer.Text("type"));
    return type == "INPUT" || type.ends_with("DATA");
  }

  Status CheckNames() const {
    std::set<std::string> taken = inputs_;
    if (taken.contains("")) return Invalid("an input has no name; give it one");
    for (size_t i = 0; i < network_.nodes.size(); ++i) {
      for (const std::string& name : network_.nodes[i].outputs) {
        if (!name.empty() && taken.insert(name).second) continue;
        return Invalid("layer %s gives %s, a name that is empty or taken; choose another",
                       Quoted(network_.layers[i].name), Quoted(name));
      }
    }
    return OkStatus();
  }

  // An input keeps its name, even if a layer then writes to it in place.
  void AddInput(const std::string& name, std::span<const Message::Entry> shapes, size_t index) {
    DeclaredInput& input = network_.inputs.emplace_back(DeclaredInput{current_[name] = name, DType::kFloat32});
    if (!shapes.empty()) input.shape = shapes[std::min(index, shapes.size() - 1)].message->Numbers<int64_t>("dim");
    inputs_.insert(name);
  }

  void Add(const Message& layer) {
    const std::string type = PlainType(layer.Text("type"));
    if (IsSource(layer)) {
      for (size_t i = 0; const std::string& top : layer.Texts("top"))
        AddInput(top, layer.Nested("input_param").All("shape"), i++);
      network_.preprocessing = DescribePreprocessing(layer.Nested("transform_param"));
      return;
    }
    SourceNode node;
    for (const std::string& bottom : layer.Texts("bottom")) {
      if (!current_.contains(bottom)) AddInput(bottom, {}, 0);  // Some files were saved without their inputs.
      read_.insert(node.inputs.emplace_back(current_[bottom]));
    }
    if (type == "SILENCE") return;
    if (type == "ACCURACY" || type.ends_with("LOSS")) return AddLoss(layer, node.inputs);
    const bool is_learnt =
        layer.Has("blobs") || layer.Has("convolution_param") || layer.Has("inner_product_param") ||
        std::ranges::any_of(node.inputs, [&](const std::string& name) { return learnt_.contains(name); });
    for (const std::string& top : layer.Texts("top")) {
      const bool is_last = --writes_left_[top] == 0 && !inputs_.contains(top);
      node.outputs.push_back(current_[top] = is_last ? top : Formatted("%s#%d", top, network_.nodes.size()));
      if (is_learnt) learnt_.insert(node.outputs.back());
    }
    network_.layers.push_back({&layer, layer.Text("name", layer.Text("top")), layer.Text("type")});
    network_.nodes.push_back(std::move(node));
  }

  // The prediction that a loss reads becomes an output. If the loss includes a softmax or a sigmoid, that is kept, as
  // in a deployed network.
  void AddLoss(const Message& layer, const std::vector<std::string>& inputs) {
    const std::string type = PlainType(layer.Text("type")), name = layer.Text("name", layer.Text("top", "loss"));
    const auto judged = std::ranges::find_if(inputs, [&](const std::string& input) { return learnt_.contains(input); });
    if (type == "ACCURACY" || judged == inputs.end()) return;
    const char* function = type.starts_with("SOFTMAX") ? "Softmax" : type.starts_with("SIGMOID") ? "Sigmoid" : "Split";
    network_.layers.push_back({&layer, name, function, true});
    network_.nodes.push_back(
        {{*judged}, {network_.outputs.emplace_back(current_.contains(name) ? name + "#loss" : name)}});
  }

  Network network_;
  std::map<std::string, int64_t> writes_left_;
  std::map<std::string, std::string> current_;  // The tensor that each blob holds.
  std::set<std::string> inputs_, read_;
  std::set<std::string> learnt_;  // Tensors that depend on weights, which tells predictions from labels.
};

}  // namespace

bool IsForInference(const Message& layer) {
  if (layer.Has("include")) return std::ranges::any_of(layer.All("include"), HoldsForInference);
  return std::ranges::none_of(layer.All("exclude"), HoldsForInference);
}

std::vector<const Message*> LayersOf(const Message& net) {
  std::vector<const Message*> layers;
  for (const Message::Entry& entry : net.All(net.Has("layer") ? "layer" : "layers"))
    layers.push_back(entry.message.get());
  return layers;
}

StatusOr<Network> ReadNetwork(const Message& net, bool has_both_phases) {
  return NetworkReader().Read(net, has_both_phases);
}

}  // namespace kiln::caffe_import
