// Copies that can be cancelled, since a model's weights may take a second to copy.
#pragma once

#include <algorithm>

#include "kiln/base/bytes.h"
#include "kiln/base/cancellation.h"

namespace kiln {

/// Some milliseconds of copying into fresh memory.
inline constexpr size_t kBytesBetweenPolls = size_t{4} << 20;

/// AppendBytes, with cancellation points both in the copy and in growing `out`.
inline void AppendLarge(Bytes& out, ByteView bytes) {
  const auto append_in_pieces = [](Bytes& to, ByteView from) {
    for (size_t at = 0; at < from.size(); at += kBytesBetweenPolls) {
      CancellationPoint();
      AppendBytes(to, from.subspan(at, std::min(kBytesBetweenPolls, from.size() - at)));
    }
  };
  // With room for padding after it, which would otherwise copy everything again.
  if (const size_t needed = out.size() + bytes.size() + kAlignment; needed > out.capacity()) {
    Bytes larger;
    larger.reserve(std::max(needed, 2 * out.size()));
    append_in_pieces(larger, out);
    out = std::move(larger);
  }
  append_in_pieces(out, bytes);
}

}  // namespace kiln
