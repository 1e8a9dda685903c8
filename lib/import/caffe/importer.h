#pragma once

#include "kiln/import/import.h"

namespace kiln::caffe_import {

/// For a .caffemodel or a .prototxt. Empty if the file is neither.
StatusOr<ModelImporter> Open(const MappedFile& file);

}  // namespace kiln::caffe_import
