// Reads a detector's decoding from the end of its graph, for `--detect auto`.
#pragma once

#include "pipeline/settings.h"

namespace kiln::pipeline {

struct Recognized {
  /// Such as "YOLOv8".
  std::string_view family;
  /// The results of the last convolutions, in the order that `options` need. They are NCHW.
  std::vector<Value*> heads;
  OptionValues options;
  int64_t classes;
};

/// The last convolutions suggest some known decodings. One is accepted only if it gives what the rest of the graph
/// gives, for random values of those convolutions. The error says what was missing.
StatusOr<Recognized> RecognizeDetector(const Graph& graph);

}  // namespace kiln::pipeline
