#pragma once

#include "kiln/import/import.h"

namespace kiln::tflite_import {

bool Recognizes(ByteView bytes);
StatusOr<Graph> Import(ByteView bytes, const ImportOptions& options);

}  // namespace kiln::tflite_import
