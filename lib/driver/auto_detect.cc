#include "driver/auto_detect.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include "kiln/base/text.h"
#include "pipeline/pipeline.h"
#include "pipeline/recognize.h"

namespace kiln {
namespace {

// The strings of a list, or the values of a dictionary, as Python or JSON writes them. `text` may go on after that.
std::vector<std::string> ListedStrings(std::string_view text) {
  std::vector<std::string> strings;
  for (size_t i = 0; i < text.size() && text[i] != '}' && text[i] != ']'; ++i) {
    if (text[i] != '"' && text[i] != '\'') continue;
    const size_t start = i++;
    while (i < text.size() && text[i] != text[start]) i += text[i] == '\\' ? 2 : 1;
    if (i >= text.size()) return {};
    if (text.substr(i + 1).starts_with(':')) continue;
    std::string& name = strings.emplace_back(text.substr(start + 1, i - start - 1));
    if (std::string unescaped; absl::CUnescape(name, &unescaped)) name = unescaped;
    std::ranges::replace(name, '\n', ' ');
    if (absl::StripAsciiWhitespace(name).empty()) return {};
  }
  return strings;
}

// Ultralytics has them under the key `names`, which in a TFLite model is inside a packed file.
std::vector<std::string> ClassNamesOf(const ModelNotes& model) {
  if (const auto names = model.metadata.find("names"); names != model.metadata.end())
    return ListedStrings(names->second);
  for (const auto& [file, text] : model.metadata) {
    for (const std::string_view key : {R"("names":)", "'names':"}) {
      if (const size_t at = text.find(key); at != std::string::npos)
        return ListedStrings(std::string_view(text).substr(at + key.size()));
    }
  }
  return {};
}

}  // namespace

StatusOr<CompileOptions> ResolveDetector(Graph& graph, CompileOptions options, const ModelNotes& model,
                                         const CompileHooks& hooks) {
  const auto detect = options.pipeline.find("detect");
  if (detect == options.pipeline.end()) {
    if (!hooks.on_diagnostic) return options;
    if (const StatusOr<pipeline::Recognized> found = pipeline::RecognizeDetector(graph); found.ok()) {
      Note(hooks,
           Formatted("the model ends in the decoding of %s, which the CPU then does for every cell; --detect auto "
                     "cuts that off and gives boxes",
                     found->family));
    }
    return options;
  }
  if (detect->second != pipeline::kAutomatic) return options;
  const StatusOr<pipeline::Recognized> found = pipeline::RecognizeDetector(graph);
  if (absl::IsUnimplemented(found.status())) {
    return Unsupported(
        "--detect auto cannot tell how this model's boxes are decoded: %s. Describe its cells with --detect, "
        "--strides and the box formulas",
        Message(found.status()));
  }
  KILN_RETURN_IF_ERROR(found.status());

  const std::vector<TensorInfo> former = OutputInfo(graph);
  std::vector<Value*> kept;
  while (!graph.outputs().empty()) {
    kept.push_back(graph.outputs().front()->input());
    graph.EraseOutput(*graph.outputs().front());
  }
  options.outputs.clear();
  for (Value* head : found->heads) {
    const auto tensor = model.tensor_of_node.find(head->producer().name);
    options.outputs.push_back(tensor != model.tensor_of_node.end() ? tensor->second : head->producer().name);
    KILN_RETURN_IF_ERROR(graph.AddOutput(options.outputs.back(), head, Layout::kNchw));
  }
  for (size_t i = 0; i < former.size(); ++i) {
    if (former[i].kept) KILN_RETURN_IF_ERROR(graph.AddOutputLike(former[i], kept[i]));
  }
  graph.EraseDeadNodes();

  // Other defaults are those with which YOLO models are trained and usually run.
  options.pipeline.erase(detect);
  options.pipeline.insert(found->options.begin(), found->options.end());
  options.pipeline.try_emplace("score-threshold", "0.25");
  if (options.fit == Fit{} && !options.explicit_keys.contains("fit")) options.fit = {Fit::Kind::kLetterbox, 114};
  const std::vector<std::string> names = ClassNamesOf(model);
  if (std::ssize(names) == found->classes && !options.pipeline.contains("class-file"))
    options.pipeline.try_emplace("class-names", Join(names, "\n") + "\n");
  const bool has_names = options.pipeline.contains("class-names") || options.pipeline.contains("class-file");
  Note(hooks, Formatted("the model is like %s, with %d class%s%s; `kiln config MODEL --detect auto` prints its options",
                        found->family, found->classes, found->classes == 1 ? "" : "es",
                        has_names ? "" : ", which only --class-file can name"));
  return options;
}

}  // namespace kiln
