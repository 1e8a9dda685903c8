#include "kiln/base/status.h"

#include <exception>
#include <new>

#include "kiln/base/cancellation.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"

namespace kiln {

void internal::FormatSink::Append(std::string_view part) noexcept {
  try {
    text_ += part;
  } catch (const std::bad_alloc&) {
    failed_ = true;
  }
}

std::string internal::FormatSink::Finish() && {
  if (failed_) throw std::bad_alloc();
  return std::move(text_);
}

std::string Message(const Status& status) { return std::string(status.message()); }

Status WithContext(const Status& status, std::string_view context) {
  if (status.ok()) return status;
  Status wider(status.code(), Formatted("%s: %s", context, status.message()));
  status.ForEachPayload([&](absl::string_view key, const absl::Cord& payload) { wider.SetPayload(key, payload); });
  return wider;
}

Status CurrentExceptionStatus() {
  try {
    throw;
  } catch (const Cancelled&) {
    return absl::CancelledError("cancelled");
  } catch (const std::bad_alloc&) {
    return TooLarge("out of memory");
  } catch (const std::filesystem::filesystem_error& error) {
    // Such as a working folder that was deleted, or on Windows a name that is not UTF-8.
    return FileError(error.path1().empty() ? "a path" : Utf8(error.path1()), "be resolved", error.code());
  } catch (const std::exception& exception) {
    return InternalError("unexpected exception: %s", Printable(exception.what()));
  } catch (...) {
    return InternalError("unexpected exception");
  }
}

}  // namespace kiln
