// Writes the arguments of a kernel as a C++ initialiser.
#pragma once

#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/source_text.h"
#include "kernels/boxes.h"
#include "kernels/conv_params.h"
#include "kernels/picture.h"
#include "kiln/base/text.h"
#include "targets/cpu/source/kernel_text.h"

namespace kiln::cpu {

constexpr std::string_view TypeName(kernels::BinaryOp) { return "BinaryOp"; }
constexpr std::string_view TypeName(kernels::CompareOp) { return "CompareOp"; }
constexpr std::string_view TypeName(kernels::ConvMethod) { return "ConvMethod"; }
constexpr std::string_view TypeName(kernels::Element) { return "Element"; }
constexpr std::string_view TypeName(kernels::FrameFormat) { return "FrameFormat"; }
constexpr std::string_view TypeName(kernels::ReduceOp) { return "ReduceOp"; }
constexpr std::string_view TypeName(kernels::ScoreCode) { return "ScoreCode"; }
constexpr std::string_view TypeName(kernels::UnaryOp) { return "UnaryOp"; }

template <class T>
std::string Initializer(const T& value);

template <class... Fields>
std::string Braced(const Fields&... fields) {
  return "{" + Join(std::vector<std::string>{Initializer(fields)...}, ", ") + "}";
}

// A struct has as many fields as the longest list of empty braces that it accepts.
template <class T>
std::string StructInitializer(const T& value) {
  if constexpr (requires { T{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) {
    const auto& [a, b, c, d, e, f, g, h, i, j, k, l] = value;
    return Braced(a, b, c, d, e, f, g, h, i, j, k, l);
  } else if constexpr (requires { T{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) {
    const auto& [a, b, c, d, e, f, g, h, i, j, k] = value;
    return Braced(a, b, c, d, e, f, g, h, i, j, k);
  } else if constexpr (requires { T{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}; }) {
    const auto& [a, b, c, d, e, f, g, h, i, j] = value;
    return Braced(a, b, c, d, e, f, g, h, i, j);
  } else if constexpr (requires { T{{}, {}, {}, {}, {}, {}, {}, {}}; }) {
    const auto& [a, b, c, d, e, f, g, h] = value;
    return Braced(a, b, c, d, e, f, g, h);
  } else if constexpr (requires { T{{}, {}, {}, {}, {}, {}, {}}; }) {
    const auto& [a, b, c, d, e, f, g] = value;
    return Braced(a, b, c, d, e, f, g);
  } else if constexpr (requires { T{{}, {}, {}, {}, {}, {}}; }) {
    const auto& [a, b, c, d, e, f] = value;
    return Braced(a, b, c, d, e, f);
  } else if constexpr (requires { T{{}, {}, {}, {}, {}}; }) {
    const auto& [a, b, c, d, e] = value;
    return Braced(a, b, c, d, e);
  } else if constexpr (requires { T{{}, {}, {}, {}}; }) {
    const auto& [a, b, c, d] = value;
    return Braced(a, b, c, d);
  } else if constexpr (requires { T{{}, {}, {}}; }) {
    const auto& [a, b, c] = value;
    return Braced(a, b, c);
  } else {
    const auto& [a, b] = value;
    return Braced(a, b);
  }
}

template <class T>
std::string Initializer(const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else if constexpr (std::is_same_v<T, float>) {
    return FloatLiteral(value);
  } else if constexpr (std::is_enum_v<T>) {
    return EnumeratorOf(TypeName(value), static_cast<size_t>(value));
  } else if constexpr (requires { std::begin(value); }) {
    std::vector<std::string> elements;
    for (const auto& element : value) elements.push_back(Initializer(element));
    return "{" + Join(elements, ", ") + "}";
  } else {
    return StructInitializer(value);
  }
}

}  // namespace kiln::cpu
