#include <string>

#include "boundary.h"

struct kiln_error {
  kiln_error_code code;
  std::string message;
};

namespace kiln::capi {
namespace {

kiln_error out_of_memory = {KILN_ERROR_TOO_LARGE, "out of memory"};

kiln_error_code CodeOf(const Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kFailedPrecondition:
      return KILN_ERROR_USAGE;
    case absl::StatusCode::kNotFound:
      return KILN_ERROR_FILE;
    case absl::StatusCode::kInvalidArgument:
      return KILN_ERROR_INVALID;
    case absl::StatusCode::kUnimplemented:
      return KILN_ERROR_UNSUPPORTED;
    case absl::StatusCode::kResourceExhausted:
      return KILN_ERROR_TOO_LARGE;
    case absl::StatusCode::kCancelled:
      return KILN_ERROR_CANCELLED;
    default:
      return KILN_ERROR_INTERNAL;
  }
}

}  // namespace

kiln_error* OutOfMemory() noexcept { return &out_of_memory; }

kiln_error* ToError(const Status& status) noexcept {
  try {
    return status.ok() ? nullptr : new kiln_error{CodeOf(status), Message(status)};
  } catch (...) {
    return OutOfMemory();
  }
}

}  // namespace kiln::capi

uint32_t kiln_abi_version(void) { return KILN_ABI_VERSION; }

const char* kiln_version(void) { return KILN_VERSION; }

kiln_error_code kiln_error_get_code(const kiln_error* error) { return error != nullptr ? error->code : KILN_OK; }

const char* kiln_error_get_message(const kiln_error* error) { return error != nullptr ? error->message.c_str() : ""; }

void kiln_error_destroy(kiln_error* error) {
  if (error != kiln::capi::OutOfMemory()) delete error;
}

void kiln_string_destroy(char* string) { delete[] string; }
