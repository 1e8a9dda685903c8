// What can be told about a kmodel without a board.
#pragma once

#include <string>
#include <vector>

#include "kiln/base/net_info.h"
#include "runtime/k210/kmodel.h"

namespace kiln::k210 {

/// The hazards: all that the vendor's host model would run, but a board would not. Each names its operation.
/// `inputs` gives the types of the tensors that the caller puts in the model's input buffer.
std::vector<std::string> FindHazards(const Kmodel& model, std::span<const TensorInfo> inputs);

/// From Kiln's trailer, or as much as the rest of the file tells. A hazard is an error in a file with a trailer, and a
/// warning in any other.
StatusOr<NetInfo> Inspect(const Kmodel& model);

/// The names of the firmware that runs the model as the simulator does, and has room for it.
std::vector<std::string> SuitableFirmware(const Kmodel& model, const NetInfo& info);

/// Puts the caller's inputs on the board. Several may lie end to end in the one that firmware feeds.
void Feed(const Kmodel& model, std::span<const ByteView> inputs, Board& board);

}  // namespace kiln::k210
