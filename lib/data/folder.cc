#include "kiln/data/folder.h"

#include <algorithm>
#include <set>

#include "kiln/base/path.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

// Folders are visited in this order, so one with several paths is listed under a visible one, and not through a link.
struct OpenFolder {
  bool is_hidden, is_linked;
  fs::path path;

  auto operator<=>(const OpenFolder&) const = default;
};

}  // namespace

StatusOr<FolderListing> ListFolder(const std::string& folder,
                                   const std::function<bool(const std::string&)>& is_wanted) {
  return Guarded([&]() -> StatusOr<FolderListing> {
    std::error_code error, ignored;
    // A link to a folder above is a loop too.
    std::set<fs::path> seen;
    for (fs::path above = fs::canonical(NativePath(folder), ignored); above.has_relative_path();)
      seen.insert(above = above.parent_path());

    FolderListing listing;
    for (std::set<OpenFolder> open = {{false, false, NativePath(folder)}}; !open.empty();) {
      const OpenFolder current = open.extract(open.begin()).value();
      const fs::path real = fs::canonical(current.path, ignored);  // Some of Windows' drives cannot tell.
      if (!real.empty() && !seen.insert(real).second) continue;
      for (fs::directory_iterator entry(current.path, error), end; !error && entry != end; entry.increment(error)) {
        // Hidden files include the "._name.jpg" companions that macOS leaves, and hidden folders hold thumbnails.
        const bool is_hidden = current.is_hidden || Utf8(entry->path().filename()).starts_with('.');
        if (entry->is_directory(ignored)) {
          open.insert({is_hidden, current.is_linked || entry->is_symlink(ignored), entry->path()});
        } else if (is_hidden || entry->is_other(ignored) || !is_wanted(Utf8(entry->path()))) {
          ++listing.skipped;
        } else {
          listing.files.push_back(Utf8(entry->path()));
        }
      }
      if (error && !current.is_hidden) return FileError(Utf8(current.path), "read", error);
    }
    std::ranges::sort(listing.files);
    return listing;
  });
}

}  // namespace kiln
