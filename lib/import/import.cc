#include "kiln/import/import.h"

#include "import/onnx/importer.h"
#include "import/tflite/importer.h"

namespace kiln {

StatusOr<Graph> ImportModel(ByteView bytes, const ImportOptions& options) {
  return Guarded([&]() -> StatusOr<Graph> {
    if (bytes.empty()) return Invalid("the file is empty; export or download the model again");
    return tflite_import::Recognizes(bytes) ? tflite_import::Import(bytes, options)
                                            : onnx_import::Import(bytes, options);
  });
}

}  // namespace kiln
