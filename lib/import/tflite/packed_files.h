#pragma once

#include <map>
#include <string>

#include "kiln/base/bytes.h"

namespace kiln::tflite_import {

/// Labels and other small files are a ZIP archive at the end of a model. This gives those that can be read, by name.
std::map<std::string, std::string> PackedFiles(ByteView model);

}  // namespace kiln::tflite_import
