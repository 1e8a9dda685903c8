// The arithmetic that turns one value of a detector's head into a position or a size, such as
// "(cell + sigmoid(t)) * stride". Detectors differ mostly in this, so it is the user's to state.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/base/status.h"

namespace kiln {

/// It has numbers, the variables below, + - * / ^, brackets, and sigmoid, tanh and exp. It is computed in float32.
struct Formula {
  enum class Code : uint8_t {
    // The variables, each along the axis in question.
    kValue,
    kCell,
    kStride,
    kAnchor,
    kGrid,
    kInput,

    kNumber,
    kNegate,
    kSigmoid,
    kTanh,
    kExp,
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kPower,
  };
  using Variables = std::array<float, static_cast<size_t>(Code::kNumber)>;

  struct Term {
    Code code;
    float number = 0;
  };
  static constexpr size_t kMaxTerms = 32;

  static StatusOr<Formula> Parse(std::string_view text);

  bool Uses(Code code) const;
  float Evaluate(const Variables& variables) const;

  /// In postfix order.
  std::vector<Term> terms;
};

/// As a formula spells it: "t", "stride", "sigmoid", "+".
std::string_view Name(Formula::Code code);

}  // namespace kiln
