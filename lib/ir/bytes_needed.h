// A refusal for size carries the figure, so that the driver can report the nearest miss among its attempts.
#pragma once

#include <absl/strings/numbers.h>

#include "kiln/base/status.h"

namespace kiln {

inline constexpr char kBytesNeededKey[] = "kiln/bytes-needed";

inline Status WithBytesNeeded(Status error, int64_t bytes) {
  error.SetPayload(kBytesNeededKey, absl::Cord(std::to_string(bytes)));
  return error;
}

/// The largest number if the error does not say.
inline int64_t BytesNeeded(const Status& error) {
  int64_t bytes = 0;
  const std::string text(error.GetPayload(kBytesNeededKey).value_or(absl::Cord()));
  return absl::SimpleAtoi(text, &bytes) ? bytes : INT64_MAX;
}

}  // namespace kiln
