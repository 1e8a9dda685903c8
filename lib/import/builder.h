// What the importers share: building nodes with constants folded on the way, the rules for open dimensions, and the
// list of refused nodes.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "import/layouts.h"
#include "import/lengths/size_tracer.h"
#include "kiln/import/import.h"
#include "kiln/ir/graph.h"
#include "kiln/ir/ops.h"

namespace kiln {

/// A value, or why there is none. Builder calls pass a failed operand on.
using Built = StatusOr<Value*>;
using Values = std::vector<Value*>;

struct DeclaredInput {
  std::string name;
  DType dtype;
  /// Negative where a dimension is open. Absent if even the rank is.
  std::optional<Shape> shape;
  /// May be shorter than the shape.
  std::vector<std::string> dimension_names;
  std::optional<Quantization> quantization;
};

/// The axis of a tensor whose length depends on the data (lengths/lengths.h).
struct OpenAxis {
  int64_t axis;
  /// A scalar int64.
  Value* length;
  /// The same tensor at its full capacity, as an ordinary value.
  Value* whole;
};

/// The tensors that a graph must give: its outputs, then those that are kept, then the next values of its state.
struct WantedTensors {
  std::vector<std::string> names;
  size_t first_kept, first_state;
};

class ModelBuilder {
 public:
  explicit ModelBuilder(const ImportOptions& options) : options_(options) {}

  /// The options may make some of them constants or state.
  StatusOr<Values> AddInputs(const std::vector<DeclaredInput>& inputs);
  /// An open value is given at its capacity, and Finish adds an output for its length.
  Status AddOutput(const std::string& name, Value* value, bool kept);

  /// The tensors that the options name as the next values of state. The importer gives each to SetNamedState.
  std::vector<std::string> StateOutputs() const;
  Status SetNamedState(const std::string& output, Value* next);
  /// State that the model itself declares. Each needs a SetNextState before Finish, and one that no output depends on
  /// is dropped.
  Built AddState(std::string name, Tensor initial);
  Status SetNextState(Value* state, const Built& next);

  /// A stand-in for a body's input, while the body is being built in the main graph (import/control.h).
  Built Placeholder(const TensorType& type);
  /// Records that the two values have the same layout.
  void AlikeInLayout(const Value* a, const Value* b) { alike_.emplace_back(a, b); }
  Graph& graph() { return graph_; }
  /// Tells the user, once the graph is finished, of a choice that was made for them.
  void Note(std::string message) { notes_.push_back(std::move(message)); }
  size_t note_count() const { return notes_.size(); }
  void WithdrawNotes(size_t count) { notes_.resize(count); }

  /// Names the nodes that are added from now on.
  void BeginNode(std::string name) { node_name_ = std::move(name); }
  const std::string& node_name() const { return node_name_; }
  /// Records why a source node could not be imported. `kind` is its operator and version.
  void Refuse(const std::string& node, const std::string& kind, const Status& reason);
  size_t refusal_count() const { return refusals_.size(); }
  /// Takes back the refusals after the first `count`, and gives them as one error. It is Invalid only if they all are.
  Status WithdrawRefusals(size_t count);
  /// An error that lists every refused node, if there are any. `cut` names the tensors at which the model could end to
  /// leave them all out, for the error to suggest; it is empty if there is no such place.
  Status CheckRefusals(const std::vector<std::string>& cut = {}) const;
  StatusOr<Graph> Finish();
  /// For a format that names its tensors. `own` are the model's outputs, which the options may change.
  StatusOr<WantedTensors> Wanted(std::vector<std::string> own,
                                 const std::function<bool(const std::string&)>& exists) const;
  /// Finish, given a value for each of the wanted tensors.
  StatusOr<Graph> FinishWith(const WantedTensors& wanted, const Values& values);

  /// Adds a node, or its result if every operand is a constant. That is how shape arithmetic is resolved. Beside a
  /// float64 operand, float32 constants are widened.
  Built Add(Op op, Operands operands);
  Built Add(Op op, std::span<Value* const> operands);
  /// Records that the value is a feature map of this layout, if it has rank 4. Add does this for a convolution or pool.
  Built AsMap(const Built& value, Layout layout);

  /// Call it before making a table whose size the file only states, such as indices or the zeros of a sparse weight. A
  /// small file can ask for any number of those, so their total is limited.
  Status ReserveTable(const Shape& table);
  /// A like budget for each time that a loop's body is built, since nested loops multiply that work.
  Status ReserveIteration(size_t carried);

  Value* Constant(Tensor tensor);
  Value* Scalar(float value) { return Constant(Tensor::Of<float>({}, {value})); }
  Value* Integer(int64_t value) { return Constant(Tensor::Of<int64_t>({}, {value})); }
  /// A scalar of the element type that `like` stands for.
  Built ScalarLike(double value, const Built& like);
  /// `bias` if it is not null, and otherwise zeros for each index of the weights' axis 0.
  Built BiasOrZeros(const Built& bias, const Built& weights);

  /// An elementwise op, with NumPy's broadcasting.
  Built Broadcasting(Op op, Operands operands);
  Built Arithmetic(Binary::Kind kind, const Built& a, const Built& b) { return Broadcasting(Binary{kind}, {a, b}); }
  Built Apply(Unary::Kind kind, const Built& value) { return Add(Unary{kind}, {value}); }
  /// The real values as `dtype`. For a quantised value and float32, that dequantises.
  Built Cast(const Built& value, DType dtype);
  /// Real values rounded into an encoding. The optimiser merges the rounding into the op that made them.
  Built Quantized(const Built& value, DType dtype, const Quantization& quantization);
  /// The real values in the element type and encoding of `type`.
  Built StoredAs(const Built& value, const TensorType& type);
  /// The same stored integers under other scales, or under none.
  Built Reinterpreted(const Built& value, std::optional<Quantization> quantization);
  /// These two keep the scales of a constant that is quantised along an axis, where that axis survives. In a shape, one
  /// dimension may be -1, for whatever is left.
  Built Transposed(const Built& value, const Permutation& permutation);
  Built ReshapeTo(const Built& value, Shape shape);
  /// Axes may be negative, repeated and in any order.
  Built ReduceAxes(Reduce::Kind kind, Value* value, const std::vector<int64_t>& axes, bool keep_axes);
  /// Drops the given axes, which have size 1, or all such axes if none is given.
  Built Squeeze(Value* value, const std::vector<int64_t>& axes);

  /// The elements of a value that decides a shape, and so must be known now. `role` names it in the error.
  StatusOr<Tensor> Known(const Built& value, std::string_view role);
  StatusOr<std::vector<int64_t>> KnownInts(const Built& value, std::string_view role);

  /// Null unless the value is open.
  const OpenAxis* OpenAxisOf(const Value* value) const;
  bool IsOpen(const Value* value) const { return OpenAxisOf(value) != nullptr; }
  /// Makes an open value from its tensor at capacity and its length. Importers call WithLength instead.
  Built Opened(const Built& whole, int64_t axis, const Built& length);
  SizeTracer& sizes() { return sizes_; }
  /// Set while an elementwise source node is imported. Any other may pair an open value with a table of its capacity,
  /// such as its indices, which then has the same length. In this one, a static operand has its own.
  bool is_in_elementwise_node = false;
  /// PositionsOfTrue's cache, by mask.
  std::map<const Value*, Value*> positions_of_true;

  /// For each result of DynamicQuantizeLinear: its float input, and the scale and zero point that the run computes.
  struct DynamicEncoding {
    Value *real, *scale, *zero_point;
  };
  std::map<const Value*, DynamicEncoding> dynamic_encodings;
  /// Values that are held as bytes, but have 4 bits in the model.
  std::set<const Value*> four_bit_values;

 private:
  Built Fold(const Built& added);
  StatusOr<Shape> ResolveShape(const DeclaredInput& input, bool only_input, size_t index);
  std::string AdviceFor(const std::vector<std::string>& cut) const;
  Status AddCounts();
  Built AddInput(const DeclaredInput& input, const Shape& shape);

  struct Refusal {
    std::string node, sentence;
    absl::StatusCode code;
    bool has_advice;

    bool is_invalid() const { return code == absl::StatusCode::kInvalidArgument; }
  };
  struct PendingState {
    Tensor initial;
    Value* current;
    Value* next = nullptr;
  };

  const ImportOptions& options_;
  Graph graph_;
  std::vector<const Node*> given_inputs_;  // Those that the caller sets.
  std::vector<Node*> placeholders_;
  std::vector<PendingState> states_;
  std::vector<KnownMap> maps_;
  std::vector<ValuesAlike> alike_;
  std::map<const Value*, OpenAxis> open_axes_;
  SizeTracer sizes_;
  std::vector<std::pair<Node*, OpenAxis>> open_outputs_;
  std::vector<std::string> chosen_sizes_;  // Input sizes that the model did not fix, to name in advice.
  bool has_assumed_batch_ = false;
  std::string node_name_;
  double table_entries_ = 0;
  size_t iteration_values_ = 0;
  int64_t constant_bytes_ = 0, folded_bytes_ = 0;
  std::vector<Refusal> refusals_;
  std::vector<std::string> notes_;
};

/// An axis that may count from the end, as an index below `rank`.
StatusOr<int64_t> ResolveAxis(int64_t axis, int64_t rank);
StatusOr<std::set<int64_t>> ResolveAxes(const std::vector<int64_t>& axes, int64_t rank);

}  // namespace kiln
