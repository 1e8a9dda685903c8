// An instruction set's table of kernels. Each isa/NAME.cc defines one, and is compiled with that set's extensions on.
#pragma once

#include <cstddef>
#include <functional>
#include <type_traits>
#include <utility>

#include "kernels/all.h"  // Generated: every definition, and AllKernels.
#include "kernels/instruction_sets.h"

namespace kiln::kernels {

/// Calls kRun, which is a kernel's Run or a function that takes the kernel first.
template <auto kRun, class K, class Result, class... Arguments>
struct Caller {
  using Kernel = K;

  static bool Call(const void* kernel, void* const* operands, const Region& region) {
    return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      const K& self = *static_cast<const K*>(kernel);
      if constexpr (std::is_void_v<Result>) {
        std::invoke(kRun, self, Argument<Arguments>(operands + kIndex, region)...);
        return true;
      } else {
        return std::invoke(kRun, self, Argument<Arguments>(operands + kIndex, region)...);
      }
    }(std::index_sequence_for<Arguments...>());
  }

  template <class T>
  static T Argument(void* const* operand, const Region& region) {
    if constexpr (std::is_same_v<T, Region>) {
      return region;
    } else if constexpr (std::is_same_v<T, const void* const*>) {
      return operand;  // The listed operands, which come last.
    } else {
      return static_cast<T>(*operand);
    }
  }
};

template <auto kRun, class K, class Result, class... Arguments>
Caller<kRun, K, Result, Arguments...> CallerOf(Result (K::*)(Arguments...) const);
template <auto kRun, class K, class Result, class... Arguments>
Caller<kRun, K, Result, Arguments...> CallerOf(Result (*)(const K&, Arguments...));

struct EntryPoints {
  /// In the order of AllKernels. Null where the set lacks a kernel, which then comes from the next set.
  EntryPoint of[AllKernels::kSize];

  template <auto kRun>
  constexpr EntryPoints With() const {
    using Typed = decltype(CallerOf<kRun>(kRun));
    EntryPoints changed = *this;
    changed.of[AllKernels::kIndex<typename Typed::Kernel>] = Typed::Call;
    return changed;
  }
};

template <class V, class... Kernels>
constexpr EntryPoints Only() {
  EntryPoints table{};
  ((table = table.With<&Kernels::template Run<V>>()), ...);
  return table;
}

template <class V, class... LeftOut>
constexpr EntryPoints AllVectorizedBut() {
  EntryPoints table{};
  AllKernels::ForEach([&]<class K>() {
    if constexpr (!Scalar<K> && !(std::is_same_v<K, LeftOut> || ...)) table = table.With<&K::template Run<V>>();
  });
  return table;
}

template <class V>
constexpr EntryPoints AllVectorized() {
  return AllVectorizedBut<V>();
}

template <class Kernels = AllKernels>
constexpr EntryPoints AllScalar() {
  EntryPoints table{};
  Kernels::ForEach([&]<class K>() {
    if constexpr (Scalar<K>) table = table.With<&K::Run>();
  });
  return table;
}

}  // namespace kiln::kernels
