// Passes that fit a graph to the devices of a machine. Each keeps a reference to the machine.
#pragma once

#include "kiln/ir/pass.h"
#include "kiln/ir/target.h"

namespace kiln {

/// Gives each node the first device whose converter takes it, and notes why earlier ones did not. A node keeps a device
/// that still takes it. The error lists every node that no device takes. Devices that need quantised tensors are
/// considered only for nodes that are quantised, or that `will_quantize`, if it is given, says will be.
Pass AssignDevices(const Machine& machine, NodePredicate will_quantize = nullptr);

/// Adds a conversion wherever a node that runs in float reads or writes a quantised tensor.
Pass IsolateFloatNodes(const Machine& machine);

/// Applies each converter's `lower`.
Pass LowerNodes(const Machine& machine);

/// Sets each value's memory, and puts a Copy on every edge between memories. Readers in one memory share a copy.
Pass InsertCopies(const Machine& machine);

}  // namespace kiln
