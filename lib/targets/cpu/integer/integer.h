// `--arithmetic integer`: converters that give quantised nodes the fixed-point kernels, and the passes that they need.
#pragma once

#include "kernels/cores/core.h"
#include "kiln/ir/target.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {

void UseIntegerArithmetic(kernels::CoreKind core, Target& target);

/// Finds TFLite's integer operators that the importer decomposed, and LSTMs that have been calibrated.
Pass RecognizeIntegerLayers();
/// Has calibration find an encoding for the input of each float LSTM, so that it can become an integer one.
Pass CalibrateLstmInputs(NodePredicate will_quantize);

/// For kAdapted. Makes a lookup table of whatever float arithmetic depends on a single byte.
Pass TabulateFunctions();

/// Whether it is a conversion between quantised types that needs no floats.
bool RequantizesInFixedPoint(const Node& node);

/// Refuses float arithmetic between quantised tensors, except at nodes for which `is_allowed` holds.
Pass RefuseFloatIslands(NodePredicate is_allowed);

// ---- What the files of this folder share

using Converters = std::vector<RegisteredConverter>;
Converters LayerConverters(kernels::CoreKind core);
Converters ArithmeticConverters();
Converters TableConverters();
Converters LstmConverters(kernels::CoreKind core);
Converters SvdfConverters(kernels::CoreKind core);
Match TabulateLeakyRelu(NodeRef<Binary> leaky, Rewriter& rewriter);
Pattern LstmPattern();
Pattern SvdfPattern();

/// The CPU's ordinary converter for an op, which must have one.
RegisteredConverter RegisteredFor(std::string_view op);

/// The CPU's converter for T, with `convert` for the nodes whose results are quantised. No epilogue is fused: each
/// layer requantises its result before the next op, as TFLite's do.
template <class T>
RegisteredConverter WithIntegerForm(const std::function<StatusOr<Layer>(NodeRef<T>)>& convert) {
  RegisteredConverter converter = RegisteredFor(T::kInfo.name);
  converter.extends_layer = nullptr;
  converter.convert = [convert, in_float = converter.convert](Node& node) {
    return node.result()->type().quantization ? convert(NodeRef<T>(node)) : in_float(node);
  };
  return converter;
}

}  // namespace kiln::cpu
