#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kiln/base/status.h"

namespace kiln {

struct FolderListing {
  /// In the order of their names as text.
  std::vector<std::string> files;
  /// How many others there are.
  size_t skipped = 0;
};

/// The files of a folder tree that are wanted and not hidden. Links are followed, but no folder is entered twice.
StatusOr<FolderListing> ListFolder(const std::string& folder, const std::function<bool(const std::string&)>& is_wanted);

}  // namespace kiln
