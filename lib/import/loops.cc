// Optimistic analysis of loop-carried values. A first iteration is built on the initial values, to guess whether each
// is invariant, a counter (an induction variable) or neither. Then the body is traced on placeholders, and wrong
// guesses are dropped, until the rest hold.
#include <algorithm>

#include "import/control.h"
#include "import/decompose.h"
#include "ir/affine.h"
#include "ir/condition.h"
#include "ir/splice.h"
#include "kiln/base/cancellation.h"
#include "kiln/base/plan.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

constexpr int64_t kMostUnrolledTrips = 1 << 14;
constexpr int kMostTraces = 8;

struct Role {
  enum class Kind : uint8_t { kInvariant, kCounter, kVariable };
  Kind kind = Kind::kVariable;
  int64_t first = 0, step = 0;  // Of a counter.
};

std::optional<int64_t> ConstantInteger(const Value* value) {
  if (value->constant() == nullptr || value->type().element_count() != 1) return std::nullopt;
  const Affine number = AffineOf(value);
  return number.base == nullptr ? std::optional(number.offset) : std::nullopt;
}

// The index before any min or max that leaves the range from 0 to `last` unchanged.
const Value* Unclamped(const Value* index, int64_t last) {
  for (NodeRef<Binary> limit = Producer<Binary>(index); limit; limit = Producer<Binary>(index)) {
    const std::optional<int64_t> bound = ConstantInteger(limit.input(1));
    if (!bound ||
        !(limit->kind == Binary::Kind::kMax ? *bound <= 0 : limit->kind == Binary::Kind::kMin && *bound >= last))
      break;
    index = limit.input(0);
  }
  return index;
}

// Recognises a list that is filled row by row, so that it can be a stacked result. Gives the row if `next` is
// WithRow(list, index, row), the iterations fill the whole list, and nothing else reads it.
Value* RowThatFills(const Value* list, const Value* next, const Value* index, int64_t trips) {
  const NodeRef<Select> select = Producer<Select>(next);
  if (!select || select.input(2) != list || list->uses().size() != 1 || !next->uses().empty() ||
      list->shape().empty() || list->shape()[0] != trips) {
    return nullptr;
  }
  const NodeRef<Reshape> along_rows = Producer<Reshape>(select.input(0));
  const NodeRef<Compare> equal = Producer<Compare>(along_rows ? along_rows.input() : select.input(0));
  const Tensor* numbers = equal ? equal.input(0)->constant() : nullptr;
  Shape row = list->shape();
  row[0] = 1;
  if (numbers == nullptr || equal->kind != Compare::Kind::kEqual ||
      numbers->type() != TensorType{DType::kInt64, {trips}} || select.input(0)->shape()[0] != trips ||
      select.input(1)->shape() != row || equal.input(1)->type().element_count() != 1) {
    return nullptr;
  }
  for (int64_t expected = 0; const int64_t number : numbers->values<int64_t>()) {
    if (number != expected++) return nullptr;
  }
  const Value* position = equal.input(1);
  while (position->producer().is<Reshape>()) position = position->producer().input();
  return AffineOf(Unclamped(position, trips - 1)) == Affine{index, 0, 1, 0} ? select.input(1) : nullptr;
}

class LoopBuilder {
 public:
  LoopBuilder(ModelBuilder& builder, const LoopStart& start, const IterationBuilder& body)
      : builder_(builder), name_(builder.node_name()), start_(start), body_(body), roles_(start.carried.size()) {}

  StatusOr<Values> Build() {
    KILN_RETURN_IF_ERROR(ReadLimits());
    if (max_trip_count_ == 1 && IsKnown(start_.condition) && IsKnown(start_.max_trip_count)) return Unroll();
    if (const StatusOr<Iteration> first = BuildIteration(Integer(0), start_.carried); first.ok()) Guess(*first);
    StatusOr<Values> looped = AsLoop();
    if (looped.ok() && !is_constant_) return looped;
    if (absl::IsResourceExhausted(looped.status())) return looped;
    StatusOr<Values> unrolled = Unroll();
    if (unrolled.ok() && !looped.ok())
      builder_.Note(Formatted("loop %s is unrolled, since it cannot be kept as a loop: %s", Quoted(name_),
                              Message(looped.status())));
    return unrolled.ok() ? unrolled : looped;
  }

 private:
  static bool IsKnown(const Value* value) { return value == nullptr || value->constant() != nullptr; }
  static bool IsFalse(const Value* known) { return known != nullptr && !IsTrue(*known->constant()); }
  Value* Integer(int64_t number) { return builder_.Integer(number); }

  Built Scalar(Value* value, DType dtype, std::string_view role) {
    return value == nullptr ? nullptr : WithContext(builder_.Cast(builder_.ReshapeTo(value, {}), dtype), role);
  }

  Status ReadLimits() {
    KILN_ASSIGN_OR_RETURN(start_.max_trip_count, Scalar(start_.max_trip_count, DType::kInt64, "its trip count"));
    KILN_ASSIGN_OR_RETURN(start_.condition, Scalar(start_.condition, DType::kBool, "its condition"));
    if (start_.max_trip_count != nullptr)
      max_trip_count_ = std::max<int64_t>(ConstantInteger(start_.max_trip_count).value_or(INT64_MAX), 0);
    if (IsKnown(start_.condition) && IsFalse(start_.condition)) max_trip_count_ = 0;
    return OkStatus();
  }

  StatusOr<Iteration> BuildIteration(Value* index, const Values& carried) {
    CancellationPoint();
    KILN_RETURN_IF_ERROR(builder_.ReserveIteration(carried.size()));
    const size_t refusals = builder_.refusal_count();
    StatusOr<Iteration> iteration = body_(index, carried);
    builder_.BeginNode(name_);
    KILN_RETURN_IF_ERROR(builder_.WithdrawRefusals(refusals));
    KILN_RETURN_IF_ERROR(iteration.status());
    if (iteration->carried.size() != carried.size())
      return Invalid("its body takes %d values, and gives back %d", carried.size(), iteration->carried.size());
    if (std::ranges::count(iteration->carried, nullptr) + std::ranges::count(iteration->rows, nullptr) > 0)
      return Unsupported("it reads a result of a node that is listed above");
    const auto is_open = [&](const Value* value) { return builder_.IsOpen(value); };
    if (std::ranges::any_of(iteration->carried, is_open) || std::ranges::any_of(iteration->rows, is_open))
      return Unsupported("its body gives a tensor whose length depends on the data");
    KILN_ASSIGN_OR_RETURN(iteration->goes_on, Scalar(iteration->goes_on, DType::kBool, "its condition"));
    return iteration;
  }

  void Guess(const Iteration& first) {
    constexpr int64_t kLargestCounter = 1 << 22;
    for (size_t i = 0; i < roles_.size(); ++i) {
      const std::optional<int64_t> before = ConstantInteger(start_.carried[i]),
                                   after = ConstantInteger(first.carried[i]);
      const auto is_small = [](int64_t number) { return number > -kLargestCounter && number < kLargestCounter; };
      if (first.carried[i] == start_.carried[i]) {
        roles_[i] = {Role::Kind::kInvariant};
      } else if (before && after && is_small(*before) && is_small(*after)) {
        roles_[i] = {Role::Kind::kCounter, *before, *after - *before};
      }
    }
  }

  // What carried value `i` is at the start of iteration `index`, if it is invariant or a counter.
  Built ValueAt(size_t i, Value* index) {
    const Role& role = roles_[i];
    if (role.kind == Role::Kind::kInvariant) return start_.carried[i];
    Built count = index;
    if (role.step != 1) count = builder_.Arithmetic(Binary::Kind::kMul, count, Integer(role.step));
    if (role.first != 0) count = builder_.Arithmetic(Binary::Kind::kAdd, count, Integer(role.first));
    return builder_.ReshapeTo(builder_.Cast(count, start_.carried[i]->type().dtype), start_.carried[i]->shape());
  }

  // Builds the body on placeholders. False if it shows a guess to be wrong, which is then dropped.
  StatusOr<bool> Trace() {
    builder_.WithdrawNotes(earlier_notes_);
    first_id_ = builder_.graph().id_limit();
    KILN_ASSIGN_OR_RETURN(index_, builder_.Placeholder(Loop::IndexType()));
    inputs_.clear();
    for (size_t i = 0; i < roles_.size(); ++i) {
      KILN_ASSIGN_OR_RETURN(inputs_.emplace_back(), roles_[i].kind == Role::Kind::kVariable
                                                        ? builder_.Placeholder(start_.carried[i]->type())
                                                        : ValueAt(i, index_));
    }
    KILN_ASSIGN_OR_RETURN(iteration_, BuildIteration(index_, inputs_));
    bool holds = true;
    for (size_t i = 0; i < roles_.size(); ++i) {
      const auto [kind, first, step] = roles_[i];
      const Value* next = iteration_.carried[i];
      if (next->type().Real() != inputs_[i]->type().Real()) {
        return Unsupported("carried value %d goes from %s to %s, and must keep its shape and type", i,
                           ToString(inputs_[i]->type()), ToString(next->type()));
      }
      if (kind == Role::Kind::kVariable) continue;
      if (kind == Role::Kind::kInvariant ? next == inputs_[i] : AffineOf(next) == Affine{index_, 0, step, first + step})
        continue;
      roles_[i] = {};
      holds = false;
    }
    return holds;
  }

  std::optional<int64_t> CountTrips() const {
    if (max_trip_count_ == 0) return 0;
    if (!IsKnown(start_.condition) || !IsKnown(start_.max_trip_count)) return std::nullopt;
    const std::optional<int64_t> last =
        iteration_.goes_on != nullptr ? FirstFalse(iteration_.goes_on, index_) : INT64_MAX;
    return last ? std::optional(std::min(*last, max_trip_count_ - 1) + 1) : std::nullopt;
  }

  // Whether there is an iteration number `index`, given the model's own condition for it.
  Built GoesOn(Value* condition, const Built& index) {
    Built both = condition != nullptr ? condition : builder_.Cast(Integer(1), DType::kBool);
    if (start_.max_trip_count == nullptr) return both;
    return builder_.Add(Binary{Binary::Kind::kMin},
                        {both, builder_.Add(Compare{Compare::Kind::kLess}, {index, start_.max_trip_count})});
  }

  // The pieces of the IR's Loop. The `places` say which result of the source loop each carried value and row is.
  struct Parts {
    Values first, current, next, rows;
    std::vector<size_t> carried_places, row_places;

    void Carry(Value* initial, Value* placeholder, Value* replacement, size_t place) {
      first.push_back(initial);
      current.push_back(placeholder);
      next.push_back(replacement);
      carried_places.push_back(place);
    }
  };

  StatusOr<Parts> ChooseParts(std::optional<int64_t> trips) {
    Parts parts;
    if (!trips) {
      KILN_ASSIGN_OR_RETURN(Value* first, GoesOn(start_.condition, Integer(0)));
      KILN_ASSIGN_OR_RETURN(Value* current, builder_.Placeholder(first->type()));
      KILN_ASSIGN_OR_RETURN(Value* next,
                            GoesOn(iteration_.goes_on, builder_.Arithmetic(Binary::Kind::kAdd, index_, Integer(1))));
      parts.Carry(first, current, next, SIZE_MAX);
    }
    for (size_t i = 0; i < roles_.size(); ++i) {
      if (roles_[i].kind == Role::Kind::kInvariant || (roles_[i].kind == Role::Kind::kCounter && trips)) continue;
      const TensorType& type = inputs_[i]->type();
      const bool is_counter = roles_[i].kind == Role::Kind::kCounter;
      const bool is_given_back =
          std::ranges::count(iteration_.carried, inputs_[i]) + std::ranges::count(iteration_.rows, inputs_[i]) > 0;
      if (Value* row =
              trips && !is_given_back ? RowThatFills(inputs_[i], iteration_.carried[i], index_, *trips) : nullptr;
          row != nullptr && std::ranges::count(iteration_.carried, iteration_.carried[i]) +
                                    std::ranges::count(iteration_.rows, iteration_.carried[i]) ==
                                1) {
        KILN_ASSIGN_OR_RETURN(parts.rows.emplace_back(), builder_.StoredAs(builder_.Squeeze(row, {0}), type));
        parts.row_places.push_back(i);
        continue;
      }
      KILN_ASSIGN_OR_RETURN(Value* current, is_counter ? builder_.Placeholder(type) : inputs_[i]);
      KILN_ASSIGN_OR_RETURN(Value* next, builder_.StoredAs(iteration_.carried[i], type));
      parts.Carry(start_.carried[i], current, next, i);
    }
    for (size_t i = 0; i < iteration_.rows.size(); ++i) {
      parts.rows.push_back(iteration_.rows[i]);
      parts.row_places.push_back(roles_.size() + i);
    }
    return parts;
  }

  // Loop-invariant code motion: if the loop surely runs, nodes that do not depend on the iteration stay outside. Ids
  // rise from producers to users.
  std::vector<bool> FindInside(bool runs_once_or_more) const {
    const Graph& graph = builder_.graph();
    std::vector<bool> inside(graph.id_limit() - first_id_);
    const auto is_inside = [&](const Value* value) {
      return value->producer().id() >= first_id_ && inside[value->producer().id() - first_id_];
    };
    for (size_t id = first_id_; id < graph.id_limit(); ++id) {
      const Node& node = *graph.node(id);
      inside[id - first_id_] = node.is<Input>() || std::ranges::any_of(node.inputs(), is_inside) ||
                               (!runs_once_or_more && !node.is<Constant>());
    }
    return inside;
  }

  StatusOr<Values> AsLoop() {
    for (int traces = 1;; ++traces) {
      KILN_ASSIGN_OR_RETURN(const bool holds, Trace());
      if (holds) break;
      // In a shift register each trace refutes only one guess, so in the end all are dropped.
      if (traces == kMostTraces) std::ranges::fill(roles_, Role());
    }
    const std::optional<int64_t> trips = CountTrips();
    if (trips > kMaxTrips) return TooLarge("its trip count is over the limit of %d", kMaxTrips);
    if (!trips && !iteration_.rows.empty()) {
      return Unsupported(
          "it stacks a row for each iteration, and its trip count depends on the model's inputs; --constant fixes an "
          "input");
    }
    const std::vector<bool> traced = FindInside(trips > 0);
    const size_t traced_end = builder_.graph().id_limit();
    KILN_ASSIGN_OR_RETURN(const Parts parts, ChooseParts(trips));

    Values results(roles_.size() + iteration_.rows.size());
    for (size_t i = 0; i < roles_.size(); ++i) {
      if (roles_[i].kind == Role::Kind::kVariable) continue;
      KILN_ASSIGN_OR_RETURN(results[i], ValueAt(i, Integer(trips.value_or(0))));
    }
    Values inputs = {index_}, outputs = parts.next, operands = parts.first;
    inputs.insert(inputs.end(), parts.current.begin(), parts.current.end());
    outputs.insert(outputs.end(), parts.rows.begin(), parts.rows.end());
    if (outputs.empty()) return results;
    FindCaptures(
        outputs,
        [&](const Node& node) {
          return node.id() >= traced_end || (node.id() >= first_id_ && traced[node.id() - first_id_]);
        },
        inputs);
    operands.insert(operands.end(), inputs.begin() + 1 + std::ssize(parts.current), inputs.end());
    is_constant_ = std::ranges::all_of(operands, IsKnown);
    if (operands.empty()) {  // A Loop needs one.
      operands.push_back(Integer(0));
      KILN_ASSIGN_OR_RETURN(inputs.emplace_back(), builder_.Placeholder(Loop::IndexType()));
    }

    KILN_ASSIGN_OR_RETURN(Subgraph body, Outline(inputs, outputs));
    const Loop loop{std::move(body), std::ssize(parts.next), trips.value_or(Loop::kWhileTrue)};
    KILN_ASSIGN_OR_RETURN(const Value* first, builder_.graph().Add(loop, operands, name_));
    const Values given = ResultsOf(first->producer());
    for (size_t i = 0; i < parts.next.size(); ++i) {
      if (parts.carried_places[i] != SIZE_MAX) results[parts.carried_places[i]] = given[i];
      builder_.AlikeInLayout(parts.first[i], parts.current[i]);
      builder_.AlikeInLayout(parts.next[i], given[i]);
    }
    for (size_t i = 0; i < parts.rows.size(); ++i) results[parts.row_places[i]] = given[parts.next.size() + i];
    return results;
  }

  StatusOr<Values> Unroll() {
    builder_.WithdrawNotes(earlier_notes_);
    Iteration iteration{start_.carried, {}, start_.condition};
    std::vector<Values> rows;
    for (int64_t index = 0;; ++index) {
      if (!IsKnown(iteration.goes_on) || !IsKnown(start_.max_trip_count))
        return Unsupported("its trip count depends on the model's inputs");
      if (index == max_trip_count_ || IsFalse(iteration.goes_on)) break;
      if (index == kMostUnrolledTrips) return TooLarge("unrolling is limited to %d iterations", kMostUnrolledTrips);
      KILN_ASSIGN_OR_RETURN(iteration, BuildIteration(Integer(index), iteration.carried));
      rows.resize(iteration.rows.size());
      for (size_t i = 0; i < rows.size(); ++i) rows[i].push_back(iteration.rows[i]);
      if (index + 1 == max_trip_count_) break;
    }
    for (const Values& list : rows) {
      KILN_ASSIGN_OR_RETURN(iteration.carried.emplace_back(), Stack(builder_, list, 0));
    }
    return max_trip_count_ > 0 ? StatusOr<Values>(iteration.carried)
                               : Unsupported("it never runs, so the shapes of its stacked results are unknown");
  }

  ModelBuilder& builder_;
  std::string name_;
  size_t earlier_notes_ = builder_.note_count();  // Later notes are withdrawn when the body is rebuilt.
  LoopStart start_;
  const IterationBuilder& body_;
  int64_t max_trip_count_ = INT64_MAX;
  std::vector<Role> roles_;
  bool is_constant_ = false;  // Whether the loop reads only constants, so that unrolling it gives constants.

  // Of the latest trace.
  size_t first_id_ = 0;
  Value* index_ = nullptr;
  Values inputs_;
  Iteration iteration_;
};

}  // namespace

StatusOr<Values> BuildLoop(ModelBuilder& builder, const LoopStart& start, const IterationBuilder& body) {
  return LoopBuilder(builder, start, body).Build();
}

StatusOr<Values> BuildScan(ModelBuilder& builder, Value* sequence, bool backwards, const Values& carried,
                           const StepBuilder& step) {
  const int64_t steps = sequence->shape()[0];
  const auto body = [&](Value* index, const Values& current) -> StatusOr<Iteration> {
    KILN_ASSIGN_OR_RETURN(
        Value* time, backwards ? builder.Arithmetic(Binary::Kind::kSub, builder.Integer(steps - 1), index) : index);
    KILN_ASSIGN_OR_RETURN(Value* row, RowAt(builder, sequence, 0, time));
    return step(row, time, current);
  };
  KILN_ASSIGN_OR_RETURN(Values results, BuildLoop(builder, {carried, builder.Integer(steps)}, body));
  for (Value*& stacked : std::span(results).subspan(backwards ? carried.size() : results.size())) {
    KILN_ASSIGN_OR_RETURN(stacked, builder.Add(Slice::Reversing(stacked->shape(), 0), {stacked}));
  }
  return results;
}

Built WithRow(ModelBuilder& builder, Value* list, const Built& index, const Built& row) {
  const Shape along_rows = AlongAxis(list->type().rank(), 0, list->shape()[0]);
  const Built position = builder.ReshapeTo(builder.Cast(index, DType::kInt64), {1});
  const Built is_row = builder.Add(Compare{Compare::Kind::kEqual}, {Iota(builder, {along_rows[0]}), position});
  return builder.Add(Select{}, {builder.ReshapeTo(is_row, along_rows), row, list});
}

}  // namespace kiln
