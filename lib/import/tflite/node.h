// What the function that imports a TFLite operator is given, and the steps that many such functions share.
#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "import/decompose.h"
#include "import/tflite/tensors.h"

namespace kiln::tflite_import {

using Ints = std::vector<int64_t>;

/// What an operator can reach beyond its own inputs.
class ModelScope {
 public:
  virtual ~ModelScope() = default;

  /// Imports another subgraph on these inputs, and gives its outputs.
  virtual StatusOr<Values> Inline(int64_t subgraph, const Values& inputs) = 0;

  /// The number for each resource variable's container and name.
  std::map<std::pair<std::string, std::string>, int32_t> variable_numbers;
  /// The subgraphs that have been run for the variables' initial values.
  std::set<int64_t> initializers;
  /// The latest value of each variable that has one: of a resource variable by its number, and of a variable tensor by
  /// a negative one.
  std::map<int32_t, Value*> variables;

  /// The rows of a list before or after an index that only the run knows. Their Value is only a placeholder, and only
  /// the concatenation that puts a new row between the two may read it.
  struct ListSlice {
    Value *list, *bounds;  // The index is the first of the bounds.
    bool is_before;
  };
  std::map<const Value*, ListSlice> list_slices;
  /// A complex tensor's Value is its real part. This maps that to its imaginary part.
  std::map<const Value*, Value*> imaginary_parts;
};

/// An operator with its inputs looked up.
struct TfliteNode {
  const schema::Operator& proto;
  ModelScope& model;
  ByteView custom_options;
  /// One that is left out is null. A recurrent operator replaces each of its states with the last one.
  Values inputs;
  /// The importer puts the results in these encodings, so an operator may give real values.
  std::vector<Encoding> outputs;

  Value* optional_input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  Built input(size_t index = 0) const;
  /// All of them, of which none may be left out.
  StatusOr<Values> all_inputs() const;

  /// A file may leave the table out, and then every field has its default.
  template <class Options>
  const Options& options() const {
    const bool present = proto.options_type() == schema::OptionsTraits<Options>::enum_value && proto.options();
    return *static_cast<const Options*>(present ? proto.options() : EmptyTable());
  }

 private:
  static const void* EmptyTable();
};

/// The number of the resource variable that a VAR_HANDLE names.
int32_t VariableNumber(const TfliteNode& handle);

/// A complex tensor: a new Value for the real part, with its entry in ModelScope::imaginary_parts.
Built AsComplex(ModelScope& model, ModelBuilder& builder, const Built& real, const Built& imaginary);

/// Integers that decide a shape. They are limited to 2^31 either way, which is beyond any size, so that sums and
/// products of two cannot overflow.
StatusOr<Ints> KnownSizes(ModelBuilder& builder, const Built& value, std::string_view role);
StatusOr<int64_t> KnownSize(ModelBuilder& builder, const Built& value, std::string_view role);
StatusOr<int64_t> KnownAxis(ModelBuilder& builder, const Built& value, int64_t rank);

/// The value, if it has this rank.
Built OfRank(const Built& value, int64_t rank, std::string_view role);

/// Clamp, for integers too.
Built Limit(ModelBuilder& builder, const Built& value, Range range);
Built Activate(ModelBuilder& builder, const Built& value, schema::Activation activation);

/// Weights as TFLite's kernels read them: beside float activations, old files label int8 weights as uint8.
Built Weights(ModelBuilder& builder, const Built& weights, DType activations);

/// The bias for weights with output channels on axis 0, or zeros if it is null. TFLite adds an integer bias to the
/// accumulator, so its scale is the input's times the weights', whatever the file says.
Built Bias(ModelBuilder& builder, Value* bias, const Value* input, Value* weights);

inline Built ToNchw(ModelBuilder& builder, const Built& map) { return builder.Transposed(map, NhwcToNchw()); }
inline Built ToNhwc(ModelBuilder& builder, const Built& map) { return builder.Transposed(map, NchwToNhwc()); }

}  // namespace kiln::tflite_import
