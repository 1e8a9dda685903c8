// Symbolic shape inference: traces a model's arithmetic on lengths that only a run knows. It finds their bounds, which
// become capacities, and the results that are constants after all, such as n + (300 - n).
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "kiln/ir/graph.h"
#include "kiln/ir/ops/elementwise.h"

namespace kiln {

/// An affine expression: offset + the sum of factor * unknown.
struct Size {
  int64_t offset = 0;
  /// By the number of the unknown. None is 0.
  std::map<size_t, int64_t> factors;

  bool is_constant() const { return factors.empty(); }
  bool operator<(const Size& other) const { return std::tie(offset, factors) < std::tie(other.offset, other.factors); }
};

struct SizeBounds {
  int64_t least, most;
};

class SizeTracer {
 public:
  /// Makes a scalar int64 an unknown of its own.
  void Declare(Value* scalar, SizeBounds bounds);

  /// Traces a node that was just added. Gives the node's result, or a simpler value that is equal to it.
  Value* Trace(Graph& graph, Node& node);

  /// Whether the value is not a constant, but is made from lengths.
  bool Follows(const Value* value) const { return sizes_.contains(value); }
  /// Absent unless the scalar is a constant or is made from lengths.
  std::optional<SizeBounds> BoundsOf(const Value* scalar) const;

 private:
  /// One for each element, absent where it could not be traced.
  using Sizes = std::vector<std::optional<Size>>;

  Sizes SizesOf(const Value* value) const;
  SizeBounds BoundsOf(const Size& size) const;
  Size Unknown(SizeBounds bounds);

  Sizes Moved(const Node& node) const;
  Sizes Reduced(const Node& node);
  std::optional<Size> Element(const Node& node, std::span<const std::optional<Size>> operands);
  std::optional<Size> Combined(Binary::Kind kind, const Size& a, const Size& b);
  /// 1 or 0, or an unknown if the bounds of `difference`, which is b - a, do not tell.
  Size Compared(Compare::Kind kind, SizeBounds difference);

  std::vector<SizeBounds> unknowns_;
  std::unordered_map<const Value*, Sizes> sizes_;
  std::map<Size, Value*> scalars_;  // The first int64 scalar of each size, so that equal lengths are one value.
};

}  // namespace kiln
