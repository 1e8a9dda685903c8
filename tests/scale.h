#pragma once

#include <cstdlib>
#include <string>

namespace kiln::test {

/// KILN_TEST_SCALE: how many times the usual number of cases the open-ended tests try.
inline double Scale() {
  const char* scale = std::getenv("KILN_TEST_SCALE");
  return scale == nullptr ? 1 : std::stod(scale);
}

}  // namespace kiln::test
