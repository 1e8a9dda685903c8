#pragma once

#include <optional>
#include <string>

#include "kiln/ir/graph.h"
#include "kiln/ir/option.h"

namespace kiln {

/// What the user chose.
struct TargetSettings {
  std::string format;
  /// The values of the target's own options, for ReadOptions.
  OptionValues options;
  /// The options for pre- and post-processing, for kiln/pipeline/for_targets.h.
  OptionValues pipeline;
  int weight_bits = 8;
  /// False for every node of a float compile, and for layers that are to stay in float.
  NodePredicate will_quantize = [](const Node&) { return false; };
  /// Whether the node may compute in float between quantised tensors: Kiln calibrated the network, or the user named
  /// the layer with `--float-layer`. It matters to a target that promises integer arithmetic.
  NodePredicate allows_float = [](const Node&) { return true; };

  /// The output's name without its folder and suffix, for a format whose files refer to each other.
  std::string name = "net";
  /// Whether to give up speed for less main memory.
  bool least_memory = false;
  /// From kAdapted on: which of Target::size_levels to take.
  int size_level = 0;
  /// The most bytes of main memory that the program may need.
  std::optional<int64_t> memory_limit;
  /// Turned off for debugging. Without `fuse` each node is a step of its own, and without `share_memory` no tensor
  /// reuses another's bytes.
  bool fuse = true, share_memory = true;
  /// Format::takes_tensors of the chosen format.
  bool takes_tensors = false;
};

}  // namespace kiln
