// Ops that run graphs of their own. A body's inputs and outputs have exactly the types of the operands and results.
#pragma once

#include <string>
#include <vector>

#include "kiln/ir/op.h"

namespace kiln {

/// Runs one branch on the operands after the first, which is a scalar bool that chooses it.
struct If {
  static constexpr OpInfo kInfo = {.name = "if", .inputs = OpInfo::kOneOrMore, .sees_stored_values = true};
  Subgraph then_branch, else_branch;
  /// One branch may be absent. Taking that one fails the run with this message.
  std::string failure;
  static constexpr auto Fields() {
    return std::tuple{Field{"then_branch", &If::then_branch}, Field{"else_branch", &If::else_branch},
                      Field{"failure", &If::failure}};
  }

  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const;
  Status Evaluate(Tensors inputs, std::span<Tensor> results) const;
  /// Those of the costlier branch.
  int64_t Macs(Types inputs, const TensorType& result) const;
};

/// Runs `body` repeatedly. The body takes the iteration's index, a scalar int64 from 0, and then the operands. Its
/// first `carried` outputs are loop-carried values: they replace the first operands in the next iteration, and end as
/// the first results. Each further output is stacked over the iterations, as ONNX's scan outputs are. All the loops of
/// a run share a limit of kMaxTrips iterations.
struct Loop {
  static constexpr OpInfo kInfo = {.name = "loop", .inputs = OpInfo::kOneOrMore, .sees_stored_values = true};
  /// The trip count of a while loop, which runs while its first carried value, a scalar bool, is true. Such a loop has
  /// no stacked results.
  static constexpr int64_t kWhileTrue = -1;

  Subgraph body;
  int64_t carried = 0;
  int64_t trips = kWhileTrue;
  static constexpr auto Fields() {
    return std::tuple{Field{"body", &Loop::body}, Field{"carried", &Loop::carried}, Field{"trips", &Loop::trips}};
  }

  static TensorType IndexType() { return {DType::kInt64}; }

  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const;
  Status Evaluate(Tensors inputs, std::span<Tensor> results) const;
  /// Those of one iteration, if the trip count is not known.
  int64_t Macs(Types inputs, const TensorType& result) const;
};

/// The graphs that an op holds. An absent branch is left out.
std::vector<Subgraph> BodiesOf(const Op& op);
/// The same op with other bodies, in the order of BodiesOf.
Op WithBodies(const Op& op, std::span<const Subgraph> bodies);

}  // namespace kiln
