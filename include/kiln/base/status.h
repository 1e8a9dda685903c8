// Errors. Every fallible call returns a Status whose message names the subject, the cause and the way out.
#pragma once

#include <cfenv>
#include <string>
#include <string_view>
#include <utility>

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_format.h>

namespace kiln {

using absl::OkStatus;
using absl::Status;
using absl::StatusOr;

namespace internal {

// Abseil writes from a destructor, where a failed allocation would end the process. This holds the failure back.
class FormatSink {
 public:
  void Append(std::string_view part) noexcept;
  std::string Finish() &&;
  friend void AbslFormatFlush(FormatSink* sink, absl::string_view part) { sink->Append({part.data(), part.size()}); }

 private:
  std::string text_;
  bool failed_ = false;
};

// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing, whatever the host has set.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment();
  ~DefaultFloatEnvironment();
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
  std::fenv_t hosts_;
#if defined(__x86_64__) || defined(_M_X64)
  bool is_changed_;
  unsigned hosts_mxcsr_;
#endif
};

}  // namespace internal

/// As absl::StrFormat, but safe when memory is short.
template <class... Args>
std::string Formatted(const absl::FormatSpec<Args...>& format, const Args&... args) {
  internal::FormatSink sink;
  absl::Format(&sink, format, args...);
  return std::move(sink).Finish();
}

/// A model, file or sample breaks the rules of its own format.
template <class... Args>
Status Invalid(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(Formatted(format, args...));
}

/// The input is valid, but Kiln or the target cannot handle it.
template <class... Args>
Status Unsupported(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::UnimplementedError(Formatted(format, args...));
}

/// The caller's options or arguments are wrong, whatever the model holds.
template <class... Args>
Status BadUsage(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::FailedPreconditionError(Formatted(format, args...));
}

/// Something does not fit a memory or a stated limit.
template <class... Args>
Status TooLarge(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::ResourceExhaustedError(Formatted(format, args...));
}

/// A fault in Kiln, a pass or a target.
template <class... Args>
Status InternalError(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InternalError(Formatted(format, args...));
}

std::string Message(const Status& status);

/// Puts "context: " before an error's message. Success passes through.
Status WithContext(const Status& status, std::string_view context);

template <class T>
StatusOr<T> WithContext(StatusOr<T> result, std::string_view context) {
  if (!result.ok()) return WithContext(result.status(), context);
  return result;
}

/// The exception being handled, as a Status. Call it only inside a catch block.
Status CurrentExceptionStatus();

/// Calls `body`, which returns a Status or StatusOr, in the default floating-point environment, and lets no exception
/// out. Every API entry point runs in one.
template <class Body>
auto Guarded(const Body& body) -> decltype(body()) {
  const internal::DefaultFloatEnvironment environment;
  try {
    return body();
  } catch (...) {
    return CurrentExceptionStatus();
  }
}

}  // namespace kiln

#define KILN_CONCAT_INNER(a, b) a##b
#define KILN_CONCAT(a, b) KILN_CONCAT_INNER(a, b)

#define KILN_RETURN_IF_ERROR(...)                                                                          \
  if (::kiln::Status KILN_CONCAT(status_, __LINE__) = (__VA_ARGS__); !KILN_CONCAT(status_, __LINE__).ok()) \
  return KILN_CONCAT(status_, __LINE__)

#define KILN_ASSIGN_OR_RETURN(target, ...)                                                  \
  auto KILN_CONCAT(result_, __LINE__) = (__VA_ARGS__);                                      \
  if (!KILN_CONCAT(result_, __LINE__).ok()) return KILN_CONCAT(result_, __LINE__).status(); \
  target = *std::move(KILN_CONCAT(result_, __LINE__))
