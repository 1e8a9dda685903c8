// Writing the quantiser's decisions into a graph.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "quantize/selection.h"
#include "quantize/weights.h"

namespace kiln {

struct Decisions {
  DType activations = DType::kUInt8;
  /// For each group of the selection.
  std::vector<Quantization> encodings;
  /// For each head, along its channels. Empty if heads are to be like any layer.
  std::vector<Quantization> head_encodings;
  /// For each selected layer whose weights change.
  std::unordered_map<const Node*, LayerWeights> weights;
  /// For some of those.
  std::unordered_map<const Node*, std::vector<Spread>> spreads;
  /// For each node that is quantised inside: its new weights by operand, and its op with the new bodies.
  struct Inside {
    std::map<size_t, Tensor> weights;
    Op op;
  };
  std::unordered_map<const Node*, Inside> insides;
};

using ValuePair = std::pair<const Value*, const Value*>;

/// A quantised copy of a graph. Nodes keep their ids.
struct EncodedGraph {
  Graph graph;
  /// For each value that is rounded, the value here that stands for the same real numbers.
  std::vector<ValuePair> results;
};

/// The graph's inputs and outputs keep their types.
StatusOr<EncodedGraph> Encode(const Graph& graph, const Machine& machine, const Selection& selection,
                              const Decisions& decisions);

}  // namespace kiln
