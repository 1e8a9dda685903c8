// The patterns that the shared passes are made of, one group to a file.
#pragma once

#include <vector>

#include "kiln/ir/rewrite.h"

namespace kiln {

std::vector<Pattern> ConstantPatterns();
std::vector<Pattern> LayoutPatterns();
std::vector<Pattern> EncodingPatterns();
std::vector<Pattern> RecognitionPatterns();
std::vector<Pattern> FusionPatterns();
std::vector<Pattern> ControlPatterns();

}  // namespace kiln
