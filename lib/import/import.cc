#include "kiln/import/import.h"

#include "import/caffe/importer.h"
#include "import/foreign.h"
#include "import/onnx/importer.h"
#include "import/tflite/importer.h"

namespace kiln {
namespace {

// Wraps an importer so that it refuses other formats' options, and turns exceptions into errors.
ModelImporter Checked(ModelImporter import, std::string_view format) {
  return [import = std::move(import), format](const ImportOptions& options) {
    return Guarded([&]() -> StatusOr<Graph> {
      if (!options.signature.empty() && format != "TFLite")
        return BadUsage("--signature is for TFLite models, and this one is %s", format);
      if (!options.prototxt.empty() && format != "Caffe")
        return BadUsage("--prototxt is for Caffe models, and this one is %s", format);
      return import(options);
    });
  };
}

}  // namespace

StatusOr<ModelImporter> OpenModel(const MappedFile& file) {
  return Guarded([&]() -> StatusOr<ModelImporter> {
    if (file.bytes.empty()) return Invalid("the file is empty; export or download the model again");
    if (tflite_import::Recognizes(file.bytes))
      return Checked([file](const ImportOptions& options) { return tflite_import::Import(file.bytes, options); },
                     "TFLite");
    KILN_ASSIGN_OR_RETURN(ModelImporter caffe, caffe_import::Open(file));
    if (caffe) return Checked(std::move(caffe), "Caffe");
    if (const std::string_view kind = DescribeForeignFile(file.bytes); !kind.empty())
      return Invalid("this is %s", kind);
    KILN_ASSIGN_OR_RETURN(const auto model, onnx_import::Parse(file));
    return Checked([model](const ImportOptions& options) { return onnx_import::Import(*model, options); }, "ONNX");
  });
}

StatusOr<Graph> ImportModel(ByteView bytes, const ImportOptions& options) {
  KILN_ASSIGN_OR_RETURN(const ModelImporter import, OpenModel({bytes, nullptr}));
  return import(options);
}

}  // namespace kiln
