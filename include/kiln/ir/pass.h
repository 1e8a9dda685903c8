#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "kiln/ir/graph.h"

namespace kiln {

/// A named rewrite of a whole graph. Most are made from patterns by RewritePass (rewrite.h).
struct Pass {
  std::string name;
  std::function<Status(Graph&)> run;
};

/// A pass sees only the top-level graph. This wraps it to run on the body of each branch and loop too, innermost first.
/// It must not change the types of a body's inputs and outputs.
Pass InEveryGraph(Pass pass);

/// Runs `change` on a copy of each body of the graph's nodes, and installs the copy. It does not recurse.
Status ChangeBodies(Graph& graph, const std::function<Status(Graph&)>& change);

/// Runs passes in order, and verifies the graph after each, so that a fault is blamed on the pass that made it.
class PassManager {
 public:
  /// Sees the graph after each pass and how long that pass took. With ToText or ToGraphviz it makes a dump.
  using Observer = std::function<void(const Pass& pass, const Graph& graph, std::chrono::nanoseconds time)>;

  explicit PassManager(Observer observer = nullptr) : observer_(std::move(observer)) {}

  PassManager& Add(Pass pass) {
    passes_.push_back(std::move(pass));
    return *this;
  }

  Status Run(Graph& graph) const;

 private:
  Observer observer_;
  std::vector<Pass> passes_;
};

}  // namespace kiln
