#pragma once

#include <deque>
#include <utility>

#include "kiln/base/status.h"

namespace kiln {

/// Every registered T. Entries are added while the program starts and only read afterwards, so no lock is needed. They
/// come in link order, which no result may depend on.
template <class T>
std::deque<T>& Registry() {
  static std::deque<T> entries;
  return entries;
}

template <class T>
bool Register(T entry) {
  Registry<T>().push_back(std::move(entry));
  return true;
}

}  // namespace kiln

/// At namespace scope, adds a value to the registry of its type.
#define KILN_REGISTER(...) \
  [[maybe_unused]] static const bool KILN_CONCAT(registered_, __COUNTER__) = ::kiln::Register(__VA_ARGS__)
