#include "kiln/import/import.h"

#include "import/foreign.h"
#include "import/onnx/importer.h"
#include "import/tflite/importer.h"

namespace kiln {

StatusOr<Graph> ImportModel(ByteView bytes, const ImportOptions& options) {
  return Guarded([&]() -> StatusOr<Graph> {
    if (bytes.empty()) return Invalid("the file is empty; export or download the model again");
    if (tflite_import::Recognizes(bytes)) return tflite_import::Import(bytes, options);
    if (const std::string_view kind = DescribeForeignFile(bytes); !kind.empty()) return Invalid("this is %s", kind);
    return onnx_import::Import(bytes, options);
  });
}

}  // namespace kiln
