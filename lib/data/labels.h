// The class of each sample.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kiln/data/dataset.h"

namespace kiln {

/// From a .npy, or a text file with a number on each line.
StatusOr<std::vector<int64_t>> ReadClassList(const std::string& path, size_t sample_count);

/// From the outermost folder between `root` and each file that names a class, by number or as in the text file
/// `names`. If that is empty, a labels.txt in or beside `root` is used.
StatusOr<std::vector<int64_t>> ClassesOfFolders(const std::string& root, std::span<const std::string> files,
                                                const std::string& names, std::optional<ClassScores> scores);

}  // namespace kiln
