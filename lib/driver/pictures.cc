#include "driver/pictures.h"

#include <algorithm>

#include "kiln/base/text.h"

namespace kiln {
namespace {

const Value* TensorOf(const Node& end) { return end.is<Input>() ? end.result() : end.input(); }

Layout LayoutOfEnd(Node& end) { return end.is<Input>() ? NodeRef<Input>(end)->layout : NodeRef<Output>(end)->layout; }

Status SetLayout(Graph& graph, Node& end, Layout layout) {
  if (layout != Layout::kNone && TensorOf(end)->type().rank() != 4) {
    return Invalid("--layout needs a tensor of rank 4, but %s is %s", Quoted(end.name),
                   ToString(TensorOf(end)->shape()));
  }
  if (const Layout known = LayoutOfEnd(end); known != Layout::kNone && layout != Layout::kNone && layout != known) {
    return Invalid("the model's operators use %s as %s; leave out its --layout", Quoted(end.name), Name(known));
  }
  if (end.is<Input>()) return graph.RedefineInput(end, {end.result()->type(), layout});
  graph.RedefineOutput(end, end.input(), layout);
  return OkStatus();
}

std::string ListOf(std::span<Node* const> ends) {
  std::vector<std::string> parts;
  for (const Node* end : ends)
    parts.push_back(Formatted("%s (%s)", Quoted(end->name), ToString(TensorOf(*end)->shape())));
  return Join(parts, ", ");
}

// The layouts in which the input is a picture: grey, colour, colour with alpha, or with a mean for each channel.
std::vector<Layout> PictureLayouts(Node& input, const CompileOptions& options, const InputNormalization& given) {
  const Shape& shape = input.result()->shape();
  if (shape.size() != 4) return {};
  const auto stated = options.layouts.find(options.layouts.contains(input.name) ? input.name : "");
  const Layout known = LayoutOfEnd(input);
  if (known == Layout::kNone && stated != options.layouts.end()) return {};
  std::vector<Layout> layouts;
  for (const Layout layout : {Layout::kNchw, Layout::kNhwc}) {
    const int64_t channels = shape[ChannelAxis(layout)];
    const bool has_colours = channels == 1 || channels == 3 || channels == std::ssize(given.mean);
    if (layout == known ? has_colours || channels == 4 : known == Layout::kNone && has_colours)
      layouts.push_back(layout);
  }
  return layouts;
}

// If no operator shows the layout, only one axis may have a picture's number of channels.
Status SettleLayout(Graph& graph, Node& input, const CompileOptions& options, const InputNormalization& given) {
  if (LayoutOfEnd(input) != Layout::kNone) return OkStatus();
  const Shape& shape = input.result()->shape();
  if (shape.size() != 4) {
    return Invalid("input %s is %s, and only a picture, of rank 4, can be normalised", Quoted(input.name),
                   ToString(shape));
  }
  const std::vector<Layout> layouts = PictureLayouts(input, options, given);
  if (layouts.size() == 1) return SetLayout(graph, input, layouts[0]);
  return Invalid("no operator tells which axis of input %s (%s) holds its channels; give --layout %s=NCHW or NHWC",
                 Quoted(input.name), ToString(shape), Printable(input.name));
}

}  // namespace

Status ApplyLayouts(Graph& graph, const CompileOptions& options) {
  std::vector<Node*> ends(graph.inputs().begin(), graph.inputs().end());
  ends.insert(ends.end(), graph.outputs().begin(), graph.outputs().end());
  for (const auto& [name, layout] : options.layouts) {  // The empty name comes first, so that the others win.
    std::vector<Node*> meant = ends;
    std::erase_if(meant, [&, &wanted = name](Node* end) {
      return wanted.empty() ? TensorOf(*end)->type().rank() != 4 : end->name != wanted;
    });
    if (meant.empty()) {
      return Invalid("--layout needs %s; the inputs and outputs are %s",
                     name.empty() ? "a tensor of rank 4" : "the name of one of them, not " + Quoted(name),
                     ListOf(ends));
    }
    const auto is_known = [](Node* end) { return LayoutOfEnd(*end) != Layout::kNone; };
    if (name.empty() && !std::ranges::all_of(meant, is_known)) std::erase_if(meant, is_known);
    for (Node* end : meant) KILN_RETURN_IF_ERROR(SetLayout(graph, *end, layout));
  }
  return OkStatus();
}

StatusOr<std::vector<std::optional<InputNormalization>>> FindPictures(Graph& graph, const CompileOptions& options,
                                                                      bool wants_picture) {
  const std::span<Node* const> inputs = graph.inputs();
  const auto index_of = [&](const Node* input) { return std::ranges::find(inputs, input) - inputs.begin(); };
  std::vector<std::optional<InputNormalization>> pictures(inputs.size());
  for (const auto& [name, given] : options.input_normalizations) {
    const auto input = std::ranges::find(inputs, name, &Node::name);
    if (input == inputs.end())
      return Invalid("there is no input %s to normalise, only %s", Quoted(name), ListOf(inputs));
    KILN_RETURN_IF_ERROR(SettleLayout(graph, **input, options, given));
    pictures[index_of(*input)] = given;
  }

  const InputNormalization general{options.mean, options.deviation, options.normalize};
  const bool normalizes = general != InputNormalization{};
  if (!normalizes && !(wants_picture && options.input_normalizations.empty())) return pictures;
  std::vector<Node*> candidates;
  std::ranges::copy_if(inputs, std::back_inserter(candidates), [&](Node* input) {
    return !pictures[index_of(input)] && !PictureLayouts(*input, options, general).empty();
  });
  // A model's only input is meant, whatever its channels.
  if (inputs.size() == 1 && !pictures[0] && LayoutOfEnd(*inputs[0]) != Layout::kNone) candidates = {inputs[0]};
  if (candidates.empty() && !options.input_normalizations.empty()) {
    return BadUsage("every picture has a normalisation by name, so one without a name applies to none; add the name");
  }
  if (candidates.empty()) {
    return Invalid(
        "--mean, --std, --normalize, --bgr, --fit and the like need an image input, of rank 4 with 1 or 3 channels, "
        "and the model has none among %s; for a map with other channels, name it, as in --mean NAME=0",
        ListOf(inputs));
  }
  if (candidates.size() > 1 && (normalizes || options.bgr || options.pipeline.contains("channel-order"))) {
    return Invalid(
        "any of the inputs %s could be a picture; name each one that is, as in --normalize NAME=0to1 or --mean NAME=0",
        ListOf(candidates));
  }
  for (Node* input : candidates) {
    KILN_RETURN_IF_ERROR(SettleLayout(graph, *input, options, general));
    pictures[index_of(input)] = general;
  }
  return pictures;
}

}  // namespace kiln
