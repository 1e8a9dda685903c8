#include "kiln/ir/print.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "kiln/base/text.h"

namespace kiln {
namespace {

constexpr size_t kMaxListed = 8;

struct AttributeText {
  std::string operator()(int64_t number) const { return Formatted("%d", number); }
  std::string operator()(float number) const { return Formatted("%g", number); }
  std::string operator()(const std::string& text) const { return Printable(text); }
  std::string operator()(const TensorType& type) const { return ToString(type); }
  std::string operator()(const Subgraph& body) const {
    return body ? "{" + absl::StrReplaceAll("\n" + ToText(*body), {{"\n", "\n    "}}) + "}" : "";
  }
  std::string operator()(const Tensor& tensor) const {
    return VisitDType(tensor.dtype(), [&]<class T>(T) { return List(tensor.values<T>()); });
  }
  template <class T>
  std::string operator()(const std::vector<T>& values) const {
    return List(std::span(values));
  }

  template <class T>
  static std::string List(std::span<const T> values) {
    const std::span<const T> shown = values.first(std::min(values.size(), kMaxListed));
    return Formatted("[%s%s]", absl::StrJoin(shown, ", "), shown.size() < values.size() ? ", ..." : "");
  }
};

// A window alone has ten numbers, so numbers and nested fields that have their default are left out. An axis shows.
std::vector<std::string> AttributeTexts(const Op& op) {
  const Op* blank = Op::Find(op.name());
  const std::vector<Attribute> defaults = blank != nullptr ? blank->attributes() : std::vector<Attribute>();
  std::vector<std::string> texts;
  for (const auto& [name, value] : op.attributes()) {
    const std::string text = std::visit(AttributeText{}, value);
    const auto usual = std::ranges::find(defaults, name, &Attribute::name);
    const bool is_number = std::holds_alternative<int64_t>(value) || std::holds_alternative<float>(value);
    const bool is_detail = (is_number && name != "axis") || name.find('.') != std::string::npos;
    if (is_detail && usual != defaults.end() && std::visit(AttributeText{}, usual->value) == text) continue;
    if (!text.empty()) texts.push_back(Formatted("%s=%s", name, text));
  }
  return texts;
}

// Text inside a double-quoted label. Graphviz gives backslash a meaning, and decodes HTML entities even there.
std::string Escaped(std::string_view text) {
  return absl::StrReplaceAll(Printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
}

}  // namespace

std::string ToText(const Graph& graph) {
  std::unordered_map<const Value*, size_t> numbers;
  const auto label = [&](const Value* value) {
    return Formatted("%%%d", numbers.try_emplace(value, numbers.size()).first->second);
  };

  std::string text;
  for (const Node* node : graph.order()) {
    std::vector<std::string> operands, results, types;
    for (const Value* input : node->inputs()) operands.push_back(label(input));
    for (const Value& result : node->results()) {
      results.push_back(label(&result));
      types.push_back(ToString(result.type()) + (result.memory == kMainMemory ? "" : " in " + result.memory));
    }
    const std::vector<std::string> attributes = AttributeTexts(node->op());

    if (!results.empty()) text += Join(results, ", ") + " = ";
    text += Formatted("%s(%s)", node->op().name(), Join(operands, ", "));
    if (!attributes.empty()) text += " {" + Join(attributes, ", ") + "}";
    if (!types.empty()) text += " : " + Join(types, ", ");
    if (!node->name.empty()) text += " " + Quoted(node->name);
    if (!node->device.empty()) text += " on " + node->device;
    text += "\n";
  }
  for (const auto& [input, output, initial] : graph.states()) {
    text += Formatted("state %s starts as %s, and becomes %s\n", label(input->result()), AttributeText()(initial),
                      label(output->input()));
  }
  return text;
}

std::string ToGraphviz(const Graph& graph) {
  constexpr std::string_view kFills[] = {"white", "lightblue", "palegreen", "moccasin", "plum"};
  std::map<std::string, size_t> device_numbers = {{"", 0}};

  std::string text = "digraph model {\n  node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\"];\n";
  for (const Node* node : graph.order()) {
    if (node->is<Constant>()) continue;
    std::string label = Formatted("%s\\n%s", Escaped(node->op().name()), Escaped(node->name));
    if (!node->device.empty()) label += "\\non " + Escaped(node->device);
    for (const Value* input : node->inputs()) {
      if (input->constant() != nullptr) {
        label += "\\nconstant " + ToString(input->type());
      } else {
        text +=
            Formatted("  n%d -> n%d [label=\" %s\"];\n", input->producer().id(), node->id(), ToString(input->type()));
      }
    }
    const size_t device = device_numbers.try_emplace(node->device, device_numbers.size()).first->second;
    text += Formatted("  n%d [label=\"%s\", fillcolor=%s];\n", node->id(), label, kFills[device % std::size(kFills)]);
  }
  for (const Graph::State& state : graph.states())
    text += Formatted("  n%d -> n%d [style=dashed, constraint=false];\n", state.output->id(), state.input->id());
  return text + "}\n";
}

}  // namespace kiln
