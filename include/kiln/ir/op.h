// An op is a plain struct that holds its fields, its type rule and its meaning:
//
//   struct Scale {
//     static constexpr OpInfo kInfo = {.name = "scale", .elementwise = true};
//     float factor;
//     static constexpr auto Fields() { return std::tuple{Field{"factor", &Scale::factor}}; }
//     StatusOr<TensorType> InferType(Types inputs) const;
//     void Evaluate(Tensors inputs, Tensor& result) const;   // May return a Status instead.
//   };
//
// An op with no result or several has InferTypes, and an Evaluate that takes a span of results. Optional members:
//
//   Scale Permuted(const Permutation&) const;   // The op that does the same to operands transposed this way.
//   int64_t Macs(Types inputs, const TensorType& result) const;
//
// A stage file may hold any op that the program uses, with any values in its fields. So Fields lists every member, and
// the type rule refuses whatever Evaluate or a converter could not handle.
//
// Quantisation is storage, not meaning. An op sees a quantised operand as the float32 values that it stands for, and
// any float32 result may be stored quantised (Graph::SetEncoding), so no op needs a second, integer definition.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/base/registry.h"
#include "kiln/base/status.h"
#include "kiln/base/tensor.h"
#include "kiln/ir/attribute.h"

namespace kiln {

using Types = std::span<const TensorType>;
using Tensors = std::span<const Tensor>;

struct OpInfo {
  static constexpr int kOneOrMore = -1;

  /// Unique. A target prefixes its own ops with its name, as in "k210.layer".
  std::string_view name;
  int inputs = 1;
  /// Each result element depends only on the operands' elements at the same index, so axis order does not matter.
  bool elementwise = false;
  /// The result only rearranges the operands' elements, so it inherits their encoding if they share one.
  bool moves_data = false;
  /// Operand 1 holds weights, with output channels on axis 0, and operand 2 holds a bias for each.
  bool has_weights = false;
  /// The op sees quantised tensors as the integers stored, and its type rule gives the whole type of its results.
  bool sees_stored_values = false;
};

template <class T>
concept OpDefinition = std::is_same_v<decltype(T::kInfo), const OpInfo>;

/// Any op, immutable and cheap to copy.
class Op {
 public:
  template <OpDefinition T>
  Op(T definition) : self_(std::make_shared<const Model<T>>(std::move(definition))) {
    // A volatile read. Without it, Windows linkers drop the variable together with its initialiser.
    [[maybe_unused]] const bool is_registered = static_cast<const volatile bool&>(Model<T>::kRegistered);
  }

  /// The op of this name, with its fields at their defaults. Null if the program has none.
  static const Op* Find(std::string_view name);

  const OpInfo& info() const { return self_->info(); }
  std::string_view name() const { return info().name; }

  /// Null if this is another op.
  template <OpDefinition T>
  const T* as() const {
    return &info() == &T::kInfo ? &static_cast<const Model<T>&>(*self_).definition : nullptr;
  }

  std::vector<Attribute> attributes() const { return self_->attributes(); }
  /// The same op with other fields. `changed` is what attributes() gave, with new values of the same types.
  StatusOr<Op> WithAttributes(std::span<const Attribute> changed) const;
  bool operator==(const Op& other) const { return name() == other.name() && attributes() == other.attributes(); }

  /// Checks the operands and gives the type of each result.
  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const;

  /// The reference meaning. `results` is what InferTypes gave, or that with other encodings.
  StatusOr<std::vector<Tensor>> Evaluate(Tensors inputs, Types results) const;

  /// The op with op(transpose(x)) = transpose(this(x)), if there is one.
  std::optional<Op> Permuted(const Permutation& permutation) const { return self_->Permuted(permutation); }

  int64_t Macs(Types inputs, const TensorType& result) const { return self_->Macs(inputs, result); }

 private:
  struct Concept {
    virtual ~Concept() = default;
    virtual const OpInfo& info() const = 0;
    virtual std::vector<Attribute> attributes() const = 0;
    virtual std::optional<Op> Take(std::span<const Attribute>& rest) const = 0;
    virtual StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const = 0;
    virtual Status Evaluate(Tensors inputs, std::span<Tensor> results) const = 0;
    virtual std::optional<Op> Permuted(const Permutation& permutation) const = 0;
    virtual int64_t Macs(Types inputs, const TensorType& result) const = 0;
  };

  template <class T>
  struct Model;

  std::shared_ptr<const Concept> self_;
};

template <class T>
struct Op::Model final : Concept {
  static constexpr bool kOneResult = requires { &T::InferType; };
  // Using an op anywhere in a program registers it as the program starts.
  static inline const bool kRegistered = Register(Op(T{}));

  explicit Model(T op) : definition(std::move(op)) {}

  const OpInfo& info() const override { return T::kInfo; }

  std::vector<Attribute> attributes() const override {
    std::vector<Attribute> list;
    AppendAttributes("", definition, list);
    return list;
  }

  std::optional<Op> Take(std::span<const Attribute>& rest) const override {
    T changed{};
    if (!TakeAttributes(changed, rest)) return std::nullopt;
    return Op(std::move(changed));
  }

  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const override {
    if constexpr (kOneResult) {
      KILN_ASSIGN_OR_RETURN(TensorType type, definition.InferType(inputs));
      return std::vector{std::move(type)};
    } else {
      return definition.InferTypes(inputs);
    }
  }

  Status Evaluate(Tensors inputs, std::span<Tensor> results) const override {
    const auto evaluate = [&] {
      if constexpr (kOneResult) {
        return definition.Evaluate(inputs, results[0]);
      } else {
        return definition.Evaluate(inputs, results);
      }
    };
    if constexpr (std::is_void_v<decltype(evaluate())>) {
      evaluate();
      return OkStatus();
    } else {
      return evaluate();
    }
  }

  std::optional<Op> Permuted([[maybe_unused]] const Permutation& permutation) const override {
    if constexpr (requires { &T::Permuted; }) {
      return definition.Permuted(permutation);
    } else if constexpr (T::kInfo.elementwise) {
      return definition;
    } else {
      return std::nullopt;
    }
  }

  int64_t Macs([[maybe_unused]] Types inputs, [[maybe_unused]] const TensorType& result) const override {
    if constexpr (requires { &T::Macs; }) return definition.Macs(inputs, result);
    return 0;
  }

  T definition;
};

/// Whether all are quantised per tensor, with the same element type, scale and zero point.
bool ShareOneEncoding(Types types);

// Checks that type rules share.

Status ExpectFloat(Types inputs);
/// All float32, or all float64.
Status ExpectAnyFloat(Types inputs);
Status ExpectRank(const TensorType& type, int64_t rank, std::string_view role);
Status ExpectAxis(const TensorType& type, int64_t axis);
Status ExpectIndices(std::span<const int64_t> indices, int64_t size);

}  // namespace kiln
