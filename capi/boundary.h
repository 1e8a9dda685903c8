// What every C entry point does: check, unwrap, call, wrap.
#pragma once

#include <cstring>
#include <string>

#include <kiln.h>

#include "kiln/base/bytes.h"
#include "kiln/base/cancellation.h"
#include "kiln/runtime/program.h"

struct kiln_program {
  kiln::Program program;
};

namespace kiln::capi {

/// Null for success. It never fails: without memory for a new error, it gives a static one.
kiln_error* ToError(const Status& status) noexcept;
kiln_error* OutOfMemory() noexcept;

template <class Body>
kiln_error* Call(const Body& body) noexcept {
  const Cancellation::Scope separate(nullptr);  // A call from a callback is no part of the compile around it.
  try {
    return ToError(Guarded(body));
  } catch (...) {  // Describing the first exception needed memory too.
    return OutOfMemory();
  }
}

inline Status NotNull(const void* pointer, std::string_view name) {
  return pointer != nullptr ? OkStatus() : BadUsage("argument `%s` is NULL", name);
}

inline Status Below(size_t index, size_t count) {
  return index < count ? OkStatus() : BadUsage("index %d is not below the count, %d", index, count);
}

/// Stores a new handle or string made from what `make` returns, or null if it fails.
template <class Handle, class Make>
kiln_error* Create(Handle** out, const Make& make) noexcept {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(static_cast<void*>(out), "out_*"));
    *out = nullptr;
    KILN_ASSIGN_OR_RETURN(auto made, make());
    if constexpr (std::is_same_v<Handle, char>) {
      *out = new char[made.size() + 1];
      std::memcpy(*out, made.c_str(), made.size() + 1);
    } else {
      *out = new Handle{std::move(made)};
    }
    return OkStatus();
  });
}

/// The size of a struct in the first release, which no caller's can be below. A struct that gains a field specialises
/// this with the offset of that field.
template <class Sized>
inline constexpr size_t kFirstSize = sizeof(Sized);

template <class Sized>
Status CheckSize(const Sized* given, std::string_view name) {
  KILN_RETURN_IF_ERROR(NotNull(given, name));
  if (given->struct_size >= kFirstSize<Sized>) return OkStatus();
  return BadUsage("%s->struct_size is %d; set it to the size of the struct", name, given->struct_size);
}

/// Fills as much of the caller's struct as both sides know of.
template <class Sized>
Status Fill(Sized* out, std::string_view name, Sized value) {
  KILN_RETURN_IF_ERROR(CheckSize(out, name));
  value.struct_size = std::min(out->struct_size, sizeof(Sized));
  std::memcpy(out, &value, value.struct_size);
  return OkStatus();
}

inline ByteView View(const void* data, size_t size) { return {static_cast<const uint8_t*>(data), size}; }

}  // namespace kiln::capi
