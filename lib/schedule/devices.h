// Passes that fit a graph to the devices of a machine. Each keeps a reference to the machine.
#pragma once

#include "kiln/ir/pass.h"
#include "kiln/ir/target.h"

namespace kiln {

/// Device placement. Each node goes to the first device that can run it and where that is worth the copies, or else to
/// the first that can, with notes on why earlier ones did not take it. A node keeps a device that can still run it. The
/// error lists every node that none can. Devices that need quantised tensors are considered only for nodes that are
/// quantised, or will be.
Pass AssignDevices(const Machine& machine, TargetSettings settings = {});

/// Adds a conversion wherever a node that runs in float reads or writes a quantised tensor.
Pass IsolateFloatNodes(const Machine& machine);

/// Applies each converter's `lower`.
Pass LowerNodes(const Machine& machine);

/// Has a device compile each of its regions.
Pass CompileRegions(const Machine& machine, const Device& device, TargetSettings settings);

/// Sets each value's memory, and puts a Copy on every edge between memories. Readers in one memory share a copy.
Pass InsertCopies(const Machine& machine);

}  // namespace kiln
