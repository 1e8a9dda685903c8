// An op lists its fields once, and printing, comparison and stage files are derived from that list.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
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

class Graph;

/// A graph that an op holds, such as the body of a loop. It never changes, so copies and threads share it. It sees
/// nothing of the graph around it but through its inputs.
class Subgraph {
 public:
  Subgraph() = default;
  explicit Subgraph(Graph graph);

  explicit operator bool() const { return graph_ != nullptr; }
  const Graph& operator*() const { return *graph_; }
  const Graph* operator->() const { return graph_.get(); }
  /// Its nesting depth: 1 if it holds no other subgraph, and 0 if it is empty.
  int depth() const { return depth_; }

  /// Compares identity, not structure.
  bool operator==(const Subgraph&) const = default;

 private:
  std::shared_ptr<const Graph> graph_;
  int depth_ = 0;
};

/// One field of an op, without its C++ type. Fields of a nested struct are named "outer.inner".
struct Attribute {
  std::string name;
  std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>, TensorType, Tensor, Subgraph>
      value;

  bool operator==(const Attribute&) const = default;
};

constexpr DType Last(DType) { return DType::kFloat64; }
constexpr Layout Last(Layout) { return Layout::kNhwc; }

/// A field is an integer, an alternative of Attribute::value, a struct with Fields(), or an enum that counts from 0 and
/// has two functions: Name(value), and Last(any value), which gives its last enumerator.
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

/// The reverse. It takes attributes off the front of `rest`, which must have the types that AppendAttributes gives.
/// False if a field cannot hold the value, and that attribute is then the last one taken.
template <class T>
bool TakeAttributes(T& value, std::span<const Attribute>& rest) {
  if constexpr (requires { T::Fields(); }) {
    return std::apply([&](auto... field) { return (TakeAttributes(value.*field.member, rest) && ...); }, T::Fields());
  } else if constexpr (std::is_empty_v<T>) {
    return true;
  } else {
    const auto& given = rest.front().value;
    rest = rest.subspan(1);
    if constexpr (std::is_enum_v<T>) {
      for (int i = 0; i <= static_cast<int>(Last(value)); ++i) {
        value = static_cast<T>(i);
        if (Name(value) == std::get<std::string>(given)) return true;
      }
      return false;
    } else if constexpr (std::is_integral_v<T>) {
      value = static_cast<T>(std::get<int64_t>(given));
      return static_cast<int64_t>(value) == std::get<int64_t>(given);
    } else {
      value = std::get<T>(given);
      return true;
    }
  }
}

}  // namespace kiln
