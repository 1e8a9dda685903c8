// Which nodes are quantised, and which values then need an encoding. It follows from the converters alone.
#pragma once

#include <unordered_map>
#include <vector>

#include "kiln/ir/target.h"
#include "quantize/score_ranges.h"

namespace kiln {

/// Values that must have one encoding.
struct EncodingGroup {
  /// The members that calibration must observe. The others are constants, have an encoding already, or only copy
  /// members.
  std::vector<const Value*> sources;
  /// What the encoding must include, whatever the samples hold: the range of pixels, of a constant or of a pad.
  Range required = {0, 0};
  /// The encodings that members came with, in the scheme's element type.
  std::vector<Quantization> given;
  /// Whether outliers may be clipped. They may not if it holds an input, or values that the caller reads.
  bool may_clip = true;
  ScoreRange scores;
};

struct Selection {
  /// In the graph's order.
  std::vector<Node*> nodes;
  std::vector<EncodingGroup> groups;
  std::unordered_map<const Value*, size_t> group_of;
  /// The last quantised convolutions. Only float nodes follow them, so their results can have per-channel encodings.
  std::vector<Node*> heads;
  /// Those of Precision::kInside, which are not among `nodes`.
  std::vector<Node*> quantized_inside;
};

/// Nodes must have devices.
StatusOr<Selection> SelectNodes(const Graph& graph, const Machine& machine, const QuantizationScheme& scheme,
                                const NodePredicate& will_quantize);

/// The same groups and heads, with only the nodes that stay quantised when these layers are kept in float.
Selection WithoutLayers(const Graph& graph, const Machine& machine, Selection selection,
                        std::span<const std::string> layers);

/// Whether the node is one of the named layers, or is the activation function of one.
bool IsInLayers(const Node& node, std::span<const std::string> layers);

/// The node that gives its name to the layer that `node` is a part of.
const Node& FirstNodeOfLayer(const Node& node, const Machine& machine);

/// The operands that a selected node reads as stored integers.
std::vector<size_t> StoredOperands(const Node& node, const Machine& machine);

}  // namespace kiln
