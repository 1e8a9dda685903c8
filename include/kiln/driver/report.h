// What a compile did, for people and for tools. docs/inspecting.md lists the keys.
#pragma once

#include <string>

#include "kiln/driver/compile.h"

namespace kiln {

/// The NetInfo's JSON, with the quantisation report under "quantization".
std::string ReportJson(const Artifact& artifact);

/// The multiply-accumulates of the layers that were kept in float.
int64_t FloatMacs(const QuantizationReport& report, const NetInfo& info);

}  // namespace kiln
