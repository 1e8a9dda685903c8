// Helpers for calls into the shared library.
#pragma once

#include <kiln.h>

#include "support.h"

namespace kiln::test {

inline void Ok(kiln_error* error) {
  INFO(kiln_error_get_message(error));
  REQUIRE(error == nullptr);
}

inline void Fails(kiln_error* error, kiln_error_code code, const std::string& part) {
  CHECK(kiln_error_get_code(error) == code);
  CHECK_THAT(kiln_error_get_message(error), Catch::Contains(part));
  kiln_error_destroy(error);
}

}  // namespace kiln::test
