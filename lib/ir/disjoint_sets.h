#pragma once

#include <algorithm>
#include <vector>

namespace kiln {

/// Union-find over the numbers from 0 up. A set's root is its lowest member.
class DisjointSets {
 public:
  /// A new number, in a set of its own.
  size_t Add() { return parents_.emplace_back(parents_.size()); }
  size_t size() const { return parents_.size(); }

  size_t Root(size_t i) {
    while (parents_[i] != i) i = parents_[i] = parents_[parents_[i]];
    return i;
  }

  size_t Join(size_t a, size_t b) {
    const auto [low, high] = std::minmax({Root(a), Root(b)});
    return parents_[high] = low;
  }

 private:
  std::vector<size_t> parents_;
};

}  // namespace kiln
