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

/// Guesses known decodings from the shapes of the last convolutions. A guess is accepted only if, on random values of
/// those convolutions, it gives what the rest of the graph gives. The error says what was missing.
StatusOr<Recognized> RecognizeDetector(const Graph& graph);

}  // namespace kiln::pipeline
