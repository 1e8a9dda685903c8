#include "pipeline/ops/formula.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/ascii.h>
#include <absl/strings/charconv.h>

#include "kiln/base/text.h"

namespace kiln {
namespace {

using Code = Formula::Code;
using enum Formula::Code;

// The limit on a formula's characters also bounds the parser's recursion.
constexpr size_t kMaxLength = 200;

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  StatusOr<Formula> Run() {
    if (rest_.size() > kMaxLength) return Invalid("a formula has at most %d characters", kMaxLength);
    KILN_RETURN_IF_ERROR(Sum());
    if (!rest_.empty()) return Expected("an operator");
    if (formula_.terms.size() > Formula::kMaxTerms) {
      return Invalid("a formula has at most %d numbers, names and operators", Formula::kMaxTerms);
    }
    return formula_;
  }

 private:
  bool Accept(std::string_view token) {
    while (!rest_.empty() && absl::ascii_isspace(rest_.front())) rest_.remove_prefix(1);
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  Status Expected(std::string_view what) const {
    return Invalid("expected %s at %s", what, rest_.empty() ? "the end" : Quoted(rest_));
  }

  Status Then(const Status& operand, Code code) {
    formula_.terms.push_back({code});
    return operand;
  }

  Status Chain(Status (Parser::*operand)(), Code a, Code b) {
    KILN_RETURN_IF_ERROR((this->*operand)());
    while (true) {
      const bool is_a = Accept(Name(a));
      if (!is_a && !Accept(Name(b))) return OkStatus();
      KILN_RETURN_IF_ERROR(Then((this->*operand)(), is_a ? a : b));
    }
  }

  Status Sum() { return Chain(&Parser::Product, kAdd, kSubtract); }
  Status Product() { return Chain(&Parser::Power, kMultiply, kDivide); }

  Status Power() {
    if (Accept("-")) return Then(Power(), kNegate);
    KILN_RETURN_IF_ERROR(Operand());
    return Accept("^") || Accept("**") ? Then(Power(), kPower) : OkStatus();
  }

  Status Bracketed() {
    if (!Accept("(")) return Expected("'('");
    KILN_RETURN_IF_ERROR(Sum());
    return Accept(")") ? OkStatus() : Expected("')'");
  }

  Status Operand() {
    if (rest_.starts_with('(')) return Bracketed();
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, absl::ascii_isalpha));
    for (const Code code : {kValue, kCell, kStride, kAnchor, kGrid, kInput, kSigmoid, kTanh, kExp}) {
      if (word == Name(code) && Accept(word)) return Then(code < kNumber ? OkStatus() : Bracketed(), code);
    }
    float number = 0;
    const auto [end, error] = absl::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc() || !std::isfinite(number)) {
      return Expected("a number, t, cell, stride, anchor, grid, input, sigmoid, tanh or exp");
    }
    rest_.remove_prefix(end - rest_.data());
    formula_.terms.push_back({kNumber, number});
    return OkStatus();
  }

  std::string_view rest_;
  Formula formula_;
};

float Apply(Code code, float x) {
  return code == kNegate ? -x : code == kSigmoid ? 1 / (1 + std::exp(-x)) : code == kTanh ? std::tanh(x) : std::exp(x);
}

float Apply(Code code, float a, float b) {
  if (code == kPower) return std::pow(a, b);
  return code == kAdd ? a + b : code == kSubtract ? a - b : code == kMultiply ? a * b : a / b;
}

}  // namespace

std::string_view Name(Code code) {
  constexpr std::string_view kNames[] = {"t",       "cell", "stride", "anchor", "grid", "input", "number", "-",
                                         "sigmoid", "tanh", "exp",    "+",      "-",    "*",     "/",      "^"};
  return kNames[static_cast<size_t>(code)];
}

StatusOr<Formula> Formula::Parse(std::string_view text) { return Parser(text).Run(); }

bool Formula::Uses(Code code) const { return std::ranges::count(terms, code, &Term::code) > 0; }

float Formula::Evaluate(const Variables& variables) const {
  std::vector<float> stack;
  for (const auto [code, number] : terms) {
    if (code <= kNumber) {
      stack.push_back(code == kNumber ? number : variables[static_cast<size_t>(code)]);
    } else if (code < kAdd) {
      stack.back() = Apply(code, stack.back());
    } else {
      const float right = stack.back();
      stack.pop_back();
      stack.back() = Apply(code, stack.back(), right);
    }
  }
  return stack.back();
}

}  // namespace kiln
