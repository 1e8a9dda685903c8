#pragma once

#include "kiln/ir/pass.h"
#include "kiln/ir/target.h"
#include "quantize/calibrate.h"

namespace kiln {

/// Quantises the nodes whose converters ask for it, in the scheme of the machine's target. It calibrates, applies the
/// converters' range fix-ups, and then sets the encodings of results and weights. Biases stay float, for the target to
/// scale, and the graph's inputs and outputs keep their types. Nodes must have devices. It keeps a reference to
/// `machine`.
Pass QuantizeGraph(const Machine& machine, QuantizationScheme scheme, Calibration calibration);

}  // namespace kiln
