// Element types and buffers, between C and C++.
#pragma once

#include <span>
#include <vector>

#include "boundary.h"

namespace kiln::capi {

/// In the order of kiln_dtype and kiln_layout.
inline constexpr DType kDTypes[] = {DType::kFloat32, DType::kUInt8,  DType::kInt8,  DType::kInt16,
                                    DType::kInt32,   DType::kInt64,  DType::kBool,  DType::kFloat64,
                                    DType::kUInt16,  DType::kUInt32, DType::kUInt64};
inline constexpr Layout kLayouts[] = {Layout::kNone, Layout::kNchw, Layout::kNhwc};
static_assert(std::size(kDTypes) == std::size(kAllDTypes));

/// Makes `spans` views of the caller's kiln_inputs or kiln_outputs.
template <class Buffer, class Span>
Status Unwrap(const Buffer* buffers, size_t count, std::string_view name, std::vector<Span>& spans) {
  if (count > 0) KILN_RETURN_IF_ERROR(NotNull(buffers, name));
  spans.clear();
  for (const Buffer& buffer : std::span(buffers, count)) {
    if (buffer.size > 0 && buffer.data == nullptr) return BadUsage("%s[%d].data is NULL", name, spans.size());
    spans.emplace_back(static_cast<Span::pointer>(buffer.data), buffer.size);
  }
  return OkStatus();
}

}  // namespace kiln::capi
