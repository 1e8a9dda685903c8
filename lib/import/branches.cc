#include <algorithm>

#include "import/control.h"
#include "import/lengths/lengths.h"
#include "ir/condition.h"
#include "ir/splice.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

StatusOr<Values> BuildBranch(ModelBuilder& builder, const BranchBuilder& branch) {
  const size_t refusals = builder.refusal_count();
  const std::string name = builder.node_name();
  StatusOr<Values> results = branch();
  builder.BeginNode(name);
  KILN_RETURN_IF_ERROR(builder.WithdrawRefusals(refusals));
  if (results.ok() && std::ranges::count(*results, nullptr) > 0)
    return Unsupported("it reads a result of a node that is listed above");
  return results;
}

// Replaces the values at `places` with the results of an If. A null branch fails. Nodes from `first_id` on belong to
// the branches.
Status AddIf(ModelBuilder& builder, Value* condition, std::array<const Values*, 2> branches, std::string failure,
             size_t first_id, std::span<const size_t> places, Values& results) {
  std::array<Values, 2> outputs;
  Values operands;
  for (const size_t side : {0, 1}) {
    for (const size_t place : branches[side] != nullptr ? places : std::span<const size_t>())
      outputs[side].push_back((*branches[side])[place]);
    FindCaptures(outputs[side], [&](const Node& node) { return node.id() >= first_id; }, operands);
  }
  std::array<Subgraph, 2> bodies;
  for (const size_t side : {0, 1}) {
    KILN_ASSIGN_OR_RETURN(bodies[side], branches[side] != nullptr ? Outline(operands, outputs[side]) : Subgraph());
  }
  operands.insert(operands.begin(), condition);
  KILN_ASSIGN_OR_RETURN(const Value* first, builder.graph().Add(If{bodies[0], bodies[1], std::move(failure)}, operands,
                                                                builder.node_name()));
  for (size_t i = 0; i < places.size(); ++i) {
    results[places[i]] = first->producer().result(i);
    for (const Values& side : outputs) {
      if (!side.empty()) builder.AlikeInLayout(side[i], results[places[i]]);
    }
  }
  return OkStatus();
}

// For an If whose other branch does not fit the shapes. The valid branch stays in the enclosing graph, where it can be
// fused and quantised with the rest. Its results pass through an If that only asserts the condition.
StatusOr<Values> OneValidBranch(ModelBuilder& builder, Value* condition, bool valid_if, const Values& valid,
                                const Status& fault) {
  const std::string which = Formatted("the %s branch of %s", valid_if ? "else" : "then", Quoted(builder.node_name()));
  builder.Note(
      Formatted("%s does not fit these shapes, so a run that takes it fails. If an input chooses the branch, "
                "--constant can fix that",
                which));
  std::vector<size_t> places;
  for (size_t i = 0; i < valid.size(); ++i) {
    if (builder.IsOpen(valid[i])) return fault;
    const bool may_be_a_shape = valid[i]->constant() != nullptr && !IsFloat(valid[i]->type().Real().dtype);
    if (!may_be_a_shape || (places.empty() && i + 1 == valid.size())) places.push_back(i);
  }
  Values results = valid;
  KILN_RETURN_IF_ERROR(AddIf(builder, condition, {valid_if ? &valid : nullptr, valid_if ? nullptr : &valid},
                             Formatted("the inputs take %s, which does not fit the shapes that it was compiled for: %s",
                                       which, Message(fault)),
                             SIZE_MAX, places, results));
  return results;
}

// A result whose length depends on the data, within a branch or through the choice of branch. The If gives that length
// as a further result.
struct OpenResult {
  size_t place, length_place;
  int64_t axis, capacity;
};

// The axis along which either value is open, or along which just one of them is empty.
std::optional<int64_t> AxisThatVaries(const ModelBuilder& builder, const Value* a, const Value* b) {
  for (const Value* side : {a, b}) {
    if (const OpenAxis* open = builder.OpenAxisOf(side)) return open->axis;
  }
  const auto [x, y] = std::ranges::mismatch(a->shape(), b->shape());
  if (a->type().rank() != b->type().rank() || x == a->shape().end() || (*x != 0 && *y != 0)) return std::nullopt;
  return x - a->shape().begin();
}

// Pads the two branches' values for each such result to one capacity.
StatusOr<std::vector<OpenResult>> FillOpenResults(ModelBuilder& builder, Values& chosen, Values& otherwise) {
  std::vector<OpenResult> results;
  for (size_t i = 0, count = chosen.size(); i < count; ++i) {
    const std::optional<int64_t> axis = AxisThatVaries(builder, chosen[i], otherwise[i]);
    if (!axis || chosen[i] == otherwise[i]) continue;
    if (chosen[i]->type().rank() != otherwise[i]->type().rank())
      return Unsupported("its branches give %s and %s", ToString(chosen[i]->type()), ToString(otherwise[i]->type()));
    const int64_t capacity = std::max(chosen[i]->shape()[*axis], otherwise[i]->shape()[*axis]);
    results.push_back({i, chosen.size(), *axis, capacity});
    for (Values* side : {&chosen, &otherwise}) {
      side->push_back(*LengthOf(builder, (*side)[i], *axis));
      KILN_ASSIGN_OR_RETURN((*side)[i], Filled(builder, (*side)[i], *axis, capacity));
      if (builder.IsOpen((*side)[i])) return Unsupported("its branches' results vary in length along different axes");
    }
  }
  return results;
}

}  // namespace

StatusOr<Values> BuildIf(ModelBuilder& builder, const Built& condition, const BranchBuilder& then_branch,
                         const BranchBuilder& else_branch) {
  KILN_ASSIGN_OR_RETURN(Value* choice,
                        WithContext(builder.Cast(builder.ReshapeTo(condition, {}), DType::kBool), "its condition"));
  if (const Tensor* known = choice->constant()) return IsTrue(*known) ? then_branch() : else_branch();

  const size_t first_id = builder.graph().id_limit();
  StatusOr<Values> chosen = BuildBranch(builder, then_branch), otherwise = BuildBranch(builder, else_branch);
  if (chosen.ok() && absl::IsInvalidArgument(otherwise.status()))
    return OneValidBranch(builder, choice, true, *chosen, otherwise.status());
  if (otherwise.ok() && absl::IsInvalidArgument(chosen.status()))
    return OneValidBranch(builder, choice, false, *otherwise, chosen.status());
  KILN_RETURN_IF_ERROR(WithContext(chosen.status(), "its then branch"));
  KILN_RETURN_IF_ERROR(WithContext(otherwise.status(), "its else branch"));
  if (chosen->size() != otherwise->size())
    return Invalid("its branches give %d and %d results", chosen->size(), otherwise->size());

  const size_t count = chosen->size();
  KILN_ASSIGN_OR_RETURN(const std::vector<OpenResult> open_results, FillOpenResults(builder, *chosen, *otherwise));
  std::vector<size_t> places;
  for (size_t i = 0; i < chosen->size(); ++i) {
    Value *&a = (*chosen)[i], *&b = (*otherwise)[i];
    if (a == b) continue;
    places.push_back(i);
    if (a->type() == b->type()) continue;
    if (a->type().Real() != b->type().Real()) {
      return Unsupported(
          "its branches give %s and %s, and its condition depends on the model's inputs; --constant fixes an input",
          ToString(a->type()), ToString(b->type()));
    }
    KILN_ASSIGN_OR_RETURN(a, builder.Cast(a, DType::kFloat32));
    KILN_ASSIGN_OR_RETURN(b, builder.Cast(b, DType::kFloat32));
  }
  Values results = *chosen;
  if (!places.empty())
    KILN_RETURN_IF_ERROR(AddIf(builder, choice, {&*chosen, &*otherwise}, "", first_id, places, results));
  for (const auto& [place, length_place, axis, capacity] : open_results) {
    builder.sizes().Declare(results[length_place], {0, capacity});
    KILN_ASSIGN_OR_RETURN(results[place], WithLength(builder, results[place], axis, results[length_place]));
  }
  results.resize(count);
  return results;
}

}  // namespace kiln
