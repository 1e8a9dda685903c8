// What every C entry point does: check, unwrap, call, wrap.
#pragma once

#include <kiln.h>

#include "kiln/base/bytes.h"
#include "kiln/base/status.h"

namespace kiln::capi {

/// Null for success. It never fails: without memory for a new error, it gives a static one.
kiln_error* ToError(const Status& status) noexcept;
kiln_error* OutOfMemory() noexcept;

template <class Body>
kiln_error* Call(const Body& body) noexcept {
  try {
    return ToError(Guarded(body));
  } catch (...) {  // Describing the first exception needed memory too.
    return OutOfMemory();
  }
}

inline Status NotNull(const void* pointer, std::string_view name) {
  return pointer != nullptr ? OkStatus() : BadUsage("argument `%s` is NULL", name);
}

/// Stores a new handle made from what `make` returns, or null if it fails.
template <class Handle, class Make>
kiln_error* Create(Handle** out, const Make& make) noexcept {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(static_cast<void*>(out), "out_*"));
    *out = nullptr;
    KILN_ASSIGN_OR_RETURN(auto made, make());
    *out = new Handle{std::move(made)};
    return OkStatus();
  });
}

inline ByteView View(const void* data, size_t size) { return {static_cast<const uint8_t*>(data), size}; }

}  // namespace kiln::capi
