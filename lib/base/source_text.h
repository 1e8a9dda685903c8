// Pieces of C and C++ source.
#pragma once

#include <string>
#include <string_view>

namespace kiln {

/// The shortest that reads back exactly. One that is not finite needs <math.h>.
std::string FloatLiteral(float number);
/// Printable ASCII on one line, in double quotes, with no trigraph. So it is also how text goes into a // comment.
std::string StringLiteral(std::string_view bytes);

}  // namespace kiln
