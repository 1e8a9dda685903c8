// The arguments of the step that runs several layers in bands of rows.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/bands.h"
#include "kiln/base/bytes.h"

namespace kiln::cpu {

/// How a kernel can be made to compute only some rows.
enum class RowKind : uint8_t {
  kNone,
  kConv,
  kPool,
  /// Its arguments start with a count of things that do not depend on each other, and that lie end to end.
  kCounted,
  /// Its arguments are one or more records that start with Loops.
  kLoops,
};
RowKind RowKindOf(std::string_view kernel);

/// Whether its own numbers are in range. No window may lie wholly in the padding, so that each row needs some rows.
bool HasSoundRows(const kernels::BandLayer& layer);

struct BandStep {
  static constexpr std::string_view kKernel = "bands";

  /// As in a step of its own for a convolution or a pool. For any other kernel, they are those of one row.
  struct Call {
    std::string kernel;
    Bytes arguments;
  };

  /// These two run parallel. The kernels' own scratch is at the start of the step's.
  std::vector<kernels::BandLayer> layers;
  std::vector<Call> calls;

  /// Rows that are computed apart must be cut at a multiple of this.
  int Granule() const;

  Bytes Write() const;
  /// Checks only that the bytes are all there.
  static std::optional<BandStep> Read(ByteView arguments);
};

}  // namespace kiln::cpu
