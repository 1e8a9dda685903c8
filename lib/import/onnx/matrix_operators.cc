// Matrix products and Einstein sums.
#include <algorithm>

#include "import/onnx/values.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;

// alpha * A x B + beta * C
Built Gemm(OnnxNode& node, ModelBuilder& builder) {
  const Built a = node.Flag("transA") ? builder.Transposed(node.input(0), {1, 0}) : node.input(0);
  KILN_ASSIGN_OR_RETURN(Value* weights,
                        node.Flag("transB") ? node.input(1) : builder.Transposed(node.input(1), {1, 0}));
  KILN_RETURN_IF_ERROR(ExpectRank(weights->type(), 2, "second operand"));
  const float alpha = node.Float("alpha", 1), beta = node.Float("beta", 1);
  node.Ignore("broadcast");  // Before opset 7 it had to be asked for.
  Value* c = beta != 0 ? node.optional_input(2) : nullptr;

  const int64_t outputs = weights->shape()[0];
  if (c != nullptr && c->constant() != nullptr && alpha == 1 && beta == 1 &&
      WithRank(c->shape(), 2) == Shape{1, outputs}) {
    return builder.Add(Dense{}, {a, weights, builder.ReshapeTo(c, {outputs})});
  }
  Built product =
      WithNumber(builder, kMul, builder.Add(Dense{}, {a, weights, builder.BiasOrZeros(nullptr, weights)}), alpha);
  return c != nullptr ? builder.Arithmetic(kAdd, product, WithNumber(builder, kMul, c, beta)) : product;
}

Built MatMulOperator(OnnxNode& node, ModelBuilder& builder) {
  return MatrixProduct(builder, node.input(0), node.input(1));
}

// An operand of an Einstein sum, with a label for each axis. The axes under an ellipsis are labelled with digits, the
// last of them with '7'.
struct Term {
  Value* value;
  std::string labels;

  int64_t SizeOf(char label) const { return value->shape()[labels.find(label)]; }
};

constexpr std::string_view kEllipsisLabels = "01234567";
static_assert(kEllipsisLabels.size() == kMaxRank);

bool Has(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

// Those of `labels` that are in `others`, or those that are not.
std::string Filter(std::string labels, const std::string& others, bool in_others) {
  std::erase_if(labels, [&](char label) { return Has(others, label) != in_others; });
  return labels;
}

StatusOr<std::string> ExpandLabels(std::string text, size_t ellipsis_rank) {
  const size_t ellipsis = text.find("...");
  if (ellipsis != std::string::npos) text.erase(ellipsis, 3);
  if (!std::ranges::all_of(text, [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); })) {
    return Invalid("the equation has a label that is not a letter");
  }
  if (ellipsis != std::string::npos) text.insert(ellipsis, kEllipsisLabels.substr(kMaxRank - ellipsis_rank));
  return text;
}

// Transposes the term into the order of `groups`, and makes each group of labels one axis.
Built Arranged(ModelBuilder& builder, const Term& term, const std::vector<std::string>& groups) {
  Permutation permutation;
  Shape shape(groups.size(), 1);
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const char label : groups[i]) {
      permutation.push_back(static_cast<int64_t>(term.labels.find(label)));
      shape[i] *= term.SizeOf(label);
    }
  }
  return builder.ReshapeTo(builder.Transposed(term.value, permutation), shape);
}

// Takes the diagonal of axes that share a label, and sums over each axis whose label is not `needed`.
StatusOr<Term> Simplified(ModelBuilder& builder, Term term, const std::string& needed) {
  for (auto axis = std::ssize(term.labels); axis-- > 0;) {
    const char label = term.labels[axis];
    const auto first = static_cast<int64_t>(term.labels.find(label));
    if (first == axis && Has(needed, label)) continue;
    Built value = term.value;
    if (first != axis) {
      Shape shape = term.value->shape();
      if (shape[first] != shape[axis]) return Invalid("axes labelled %c differ in size", label);
      shape[axis] = 1;
      const Built diagonal =
          BroadcastTo(builder, Iota(builder, AlongAxis(std::ssize(shape), first, shape[first])), shape);
      value = GatherElements(builder, value, diagonal, axis);
    } else {
      value = builder.Add(Reduce{Reduce::Kind::kSum, {axis}}, {value});
    }
    KILN_RETURN_IF_ERROR(value.status());
    KILN_ASSIGN_OR_RETURN(term.value, builder.Squeeze(*value, {axis}));
    term.labels.erase(axis, 1);
  }
  return term;
}

// Repeats each axis of size 1 to the size that its label has in `other`.
Built BroadcastLike(ModelBuilder& builder, const Term& term, const Term& other) {
  Shape shape;
  for (const char label : term.labels) shape.push_back(Has(other.labels, label) ? other.SizeOf(label) : 1);
  return BroadcastTo(builder, term.value, shape);
}

StatusOr<Term> Contracted(ModelBuilder& builder, Term a, Term b, const std::string& needed) {
  KILN_ASSIGN_OR_RETURN(a.value, BroadcastLike(builder, a, b));
  KILN_ASSIGN_OR_RETURN(b.value, BroadcastLike(builder, b, a));
  const std::string shared = Filter(a.labels, b.labels, true);
  const std::string batch = Filter(shared, needed, true), summed = Filter(shared, needed, false);
  const std::string rows = Filter(a.labels, shared, false), columns = Filter(b.labels, shared, false);
  Term product{nullptr, batch + rows + columns};
  Shape shape;
  for (const char label : product.labels) shape.push_back((Has(a.labels, label) ? a : b).SizeOf(label));
  const Built left = Arranged(builder, a, {batch, rows, summed});
  KILN_ASSIGN_OR_RETURN(
      product.value,
      builder.ReshapeTo(MatrixProduct(builder, left, Arranged(builder, b, {batch, summed, columns})), shape));
  return product;
}

Built Einsum(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const std::vector<Value*> inputs, node.inputs());
  std::string equation = node.String("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const auto mismatch = [&] { return Invalid("equation %s does not fit the inputs", Quoted(equation)); };

  std::vector<Term> terms;
  std::string all, rest = equation.substr(0, arrow) + ",";
  for (Value* input : inputs) {
    const size_t comma = rest.find(',');
    if (comma == std::string::npos) return mismatch();
    const std::string text = rest.substr(0, comma);
    rest.erase(0, comma + 1);
    const int64_t unlabelled = std::clamp<int64_t>(input->type().rank() + 3 - std::ssize(text), 0, kMaxRank);
    KILN_ASSIGN_OR_RETURN(const std::string labels, ExpandLabels(text, unlabelled));
    if (labels.size() != input->shape().size()) return mismatch();
    terms.push_back({input, labels});
    all += labels;
  }
  if (!rest.empty()) return mismatch();

  // Without an arrow, the result has the ellipsis and then the letters that appear once, in order.
  std::string result = Filter(std::string(kEllipsisLabels), all, true);
  if (arrow != std::string::npos) {
    KILN_ASSIGN_OR_RETURN(result, ExpandLabels(equation.substr(arrow + 2), result.size()));
  } else {
    for (char letter = 'A'; letter <= 'z'; ++letter) {
      if (std::ranges::count(all, letter) == 1) result += letter;
    }
  }

  Term sum{};
  for (size_t i = 0; i < terms.size(); ++i) {
    all.erase(0, terms[i].labels.size());
    KILN_ASSIGN_OR_RETURN(const Term term, Simplified(builder, terms[i], result + all + sum.labels));
    KILN_ASSIGN_OR_RETURN(sum, i == 0 ? term : Contracted(builder, sum, term, result + all));
  }
  if (!std::ranges::is_permutation(sum.labels, result)) return mismatch();
  std::vector<std::string> axes;
  for (const char label : result) axes.emplace_back(1, label);
  return Arranged(builder, sum, axes);
}

}  // namespace

OperatorTable MatrixOperators() {
  return {
      {"Einsum", Einsum},
      {"Gemm", Gemm, "Float matrices only."},
      {"MatMul", MatMulOperator},
  };
}

}  // namespace kiln::onnx_import
