// A Caffe model's two files. The .caffemodel holds the weights, and a network too. A .prototxt replaces that network.
#pragma once

#include "import/caffe/message.h"
#include "kiln/import/import.h"

namespace kiln::caffe_import {

struct CaffeFile {
  MappedFile file;
  bool is_text;
  std::shared_ptr<const Message> net;

  static StatusOr<CaffeFile> Parse(const MappedFile& file, bool is_text);
};

/// The file that goes with the one at the options' path, if there is one. The user is told of one that they did not
/// name.
StatusOr<std::optional<CaffeFile>> OpenPartner(const CaffeFile& given, const ImportOptions& options);

}  // namespace kiln::caffe_import
