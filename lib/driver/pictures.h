// Which inputs are pictures, and what the options say of layouts.
#pragma once

#include <optional>
#include <vector>

#include "kiln/driver/options.h"

namespace kiln {

Status ApplyLayouts(Graph& graph, const CompileOptions& options);

/// For each input that is a picture, its normalisation, which may be empty. Those inputs get a layout. `wants_picture`
/// says that an option other than the normalisation is about one.
StatusOr<std::vector<std::optional<InputNormalization>>> FindPictures(Graph& graph, const CompileOptions& options,
                                                                      bool wants_picture);

}  // namespace kiln
