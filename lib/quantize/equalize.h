#pragma once

#include "kiln/ir/target.h"
#include "quantize/calibration.h"
#include "quantize/selection.h"

namespace kiln {

/// Cross-layer equalisation. An activation has a per-tensor encoding, so a channel that is small beside the others gets
/// few levels. This scales such channels up in the layer that makes them, and down again in the layers that read them,
/// which gives per-channel scales at no cost. Where no reader pads, each channel is centred on zero too. On the
/// samples, the float graph's outputs stay as they were. It invalidates `selection`.
Status Equalize(Graph& graph, const Machine& machine, const QuantizationScheme& scheme, const Selection& selection,
                const Calibration& calibration);

}  // namespace kiln
