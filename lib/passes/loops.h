// What patterns that look into the body of a loop share.
#pragma once

#include <optional>

#include "kiln/ir/ops.h"
#include "kiln/ir/rewrite.h"

namespace kiln {

/// The value before any reshapes that round nothing.
Value* BeforeReshapes(Value* value);

/// A scan input: a value of a loop's body that in each iteration is the next row of one of the loop's operands, up to a
/// reshape.
struct ScannedRows {
  static std::optional<ScannedRows> Of(NodeRef<Loop> loop, Value* value);

  /// The rows of all iterations, stacked in order along axis 0.
  StatusOr<Value*> Read(Rewriter& rewriter) const;

  Value* sequence;
  int64_t axis;
  Slice rows;
};

}  // namespace kiln
