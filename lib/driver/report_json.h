#pragma once

#include "base/json.h"
#include "kiln/quantize/quantization.h"

namespace kiln {

void to_json(Json& json, const QuantizationReport& report);
void from_json(const Json& json, QuantizationReport& report);

}  // namespace kiln
