#include "kiln/import/import.h"

#include "import/foreign.h"
#include "import/onnx/importer.h"
#include "import/tflite/importer.h"

namespace kiln {

StatusOr<ModelImporter> OpenModel(const MappedFile& file) {
  return Guarded([&]() -> StatusOr<ModelImporter> {
    if (file.bytes.empty()) return Invalid("the file is empty; export or download the model again");
    if (tflite_import::Recognizes(file.bytes)) {
      return [file](const ImportOptions& options) {
        return Guarded([&] { return tflite_import::Import(file.bytes, options); });
      };
    }
    if (const std::string_view kind = DescribeForeignFile(file.bytes); !kind.empty())
      return Invalid("this is %s", kind);
    KILN_ASSIGN_OR_RETURN(const auto model, onnx_import::Parse(file));
    return
        [model](const ImportOptions& options) { return Guarded([&] { return onnx_import::Import(*model, options); }); };
  });
}

StatusOr<Graph> ImportModel(ByteView bytes, const ImportOptions& options) {
  KILN_ASSIGN_OR_RETURN(const ModelImporter import, OpenModel({bytes, nullptr}));
  return import(options);
}

}  // namespace kiln
