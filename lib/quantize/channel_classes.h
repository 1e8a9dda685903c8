// The analysis for cross-layer equalisation: which elements of a float graph can be scaled without changing its
// outputs.
//
// A positive factor k on a filter's weights and bias passes through ReLU, pools, moves and the like, since f(kx) = k
// f(x), until the next layer's weights divide it out. Elements that must then carry the same factor form a class, kept
// in a union-find. Matching elements of an add's operands are in one class, for example.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/disjoint_sets.h"
#include "kiln/ir/graph.h"
#include "kiln/ir/ops/elementwise.h"

namespace kiln {

class ChannelClasses {
 public:
  /// Zeros, which any factor leaves alone.
  static constexpr size_t kAny = 0;
  /// Elements whose factor must be 1.
  static constexpr size_t kFixed = 1;

  /// `can_rescale` is asked of nodes that no factor passes through. If it is true, the node's channels, along axis 1,
  /// start classes of their own, and the caller multiplies them. It must be false for a node with weights.
  static StatusOr<ChannelClasses> Trace(const Graph& graph, const NodePredicate& can_rescale);

  /// Every class is below this.
  size_t limit() const { return sets_.size(); }

  /// The one axis along which the value's classes vary, or axis 0 if they do not. If there are several, this joins all
  /// its classes to kFixed and gives nothing.
  std::optional<int64_t> AxisOf(const Value* value);

  /// The class at each index of `axis`, which must be the only one along which they vary.
  std::vector<size_t> Along(const Value* value, int64_t axis);

  /// A family is the classes of one layer's output channels. Families that share a class are merged.
  size_t FamilyOf(size_t id) { return families_.Root(id); }

  /// The nodes for which `can_rescale` was true.
  const std::vector<Node*>& rescaled() const { return rescaled_; }
  /// Values that are clamped to [0, bound]. Scaled up by k, they are clamped at bound / k of the original.
  const std::vector<std::pair<const Value*, float>>& bounded() const { return bounded_; }

 private:
  Status Visit(Node& node, const NodePredicate& can_rescale);
  StatusOr<std::optional<Tensor>> PassThrough(Node& node);
  StatusOr<std::optional<Tensor>> PassThroughMove(const Node& node);
  std::optional<Tensor> PassThroughBinary(Node& node);

  size_t NewClass();
  Tensor Of(const Value* value) const;
  Tensor Fresh(const Shape& shape);
  void Fix(const Tensor& classes);
  /// Joins the classes that fall on one element of `joined`, where either tensor's axes of size 1 are repeated.
  void JoinInto(Tensor& joined, const Tensor& classes);
  /// With the classes along each of `axes` joined.
  Tensor JoinAlong(const Tensor& classes, const std::vector<int64_t>& axes);

  DisjointSets sets_, families_;
  /// A class for each element, as int32, with a size of 1 on each axis along which they do not vary.
  std::unordered_map<const Value*, Tensor> classes_;
  std::vector<Node*> rescaled_;
  std::vector<std::pair<const Value*, float>> bounded_;
};

/// The node's fused clamp, or everything if it has none.
Range ClampOf(const Node& node);

/// Whether the node is a convolution or a dense layer whose weights are float constants, and so can take factors.
bool HasScalableWeights(const Node& node);

}  // namespace kiln
