// An op lists its fields once, and printing and comparison are derived from that list.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include "kiln/base/tensor.h"

namespace kiln {

template <class Owner, class T>
struct Field {
  constexpr Field(std::string_view field_name, T Owner::* field_member) : name(field_name), member(field_member) {}
  std::string_view name;
  T Owner::* member;
};

/// One field of an op, without its C++ type. Fields of a nested struct are named "outer.inner".
struct Attribute {
  std::string name;
  std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>, TensorType, Tensor> value;

  bool operator==(const Attribute&) const = default;
};

/// A field is an integer, an enum with a Name() function, an alternative of Attribute::value, or a struct with
/// Fields().
template <class T>
void AppendAttributes(const std::string& name, const T& value, std::vector<Attribute>& out) {
  if constexpr (requires { T::Fields(); }) {
    const std::string prefix = name.empty() ? name : name + ".";
    std::apply(
        [&](auto... field) { (AppendAttributes(prefix + std::string(field.name), value.*field.member, out), ...); },
        T::Fields());
  } else if constexpr (std::is_enum_v<T>) {
    out.emplace_back(name, std::string(Name(value)));
  } else if constexpr (std::is_integral_v<T>) {
    out.emplace_back(name, static_cast<int64_t>(value));
  } else if constexpr (!std::is_empty_v<T>) {
    out.emplace_back(name, value);
  }
}

}  // namespace kiln
