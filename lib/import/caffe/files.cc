#include "import/caffe/files.h"

#include "base/text_file.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"

namespace kiln::caffe_import {
namespace {

namespace fs = std::filesystem;

// The file with the same stem, or for a .prototxt the folder's only .caffemodel. Empty if there is none.
std::string FindPartner(const std::string& path, bool of_text) {
  if (path.empty()) return "";
  std::error_code missing;
  const fs::path own = NativePath(path),
                 namesake = fs::path(own).replace_extension(of_text ? ".caffemodel" : ".prototxt");
  if (namesake != own && fs::is_regular_file(namesake, missing)) return Utf8(namesake);
  if (!of_text) return "";
  std::vector<fs::path> weights(fs::directory_iterator(("." / own).parent_path(), missing), {});
  std::erase_if(weights, [](const fs::path& file) { return file.extension() != ".caffemodel"; });
  return weights.size() == 1 ? Utf8(weights[0].lexically_normal()) : "";
}

}  // namespace

StatusOr<CaffeFile> CaffeFile::Parse(const MappedFile& file, bool is_text) {
  KILN_ASSIGN_OR_RETURN(
      Message net, is_text ? ParseText(FromUtf16(file.bytes).value_or(std::string(AsText(file.bytes))), NetSchema())
                           : ParseBinary(file.bytes, NetSchema()));
  if (!net.Has("layer") && !net.Has("layers"))
    return Invalid("it describes no layers; give the network's file, not the solver's");
  return CaffeFile{file, is_text, std::make_shared<const Message>(std::move(net))};
}

StatusOr<std::optional<CaffeFile>> OpenPartner(const CaffeFile& given, const ImportOptions& options) {
  if (given.is_text && !options.prototxt.empty()) return BadUsage("with --prototxt, the model must be the .caffemodel");
  const std::string path = options.prototxt.empty() ? FindPartner(options.path, given.is_text) : options.prototxt;
  if (path.empty()) return std::nullopt;
  if (options.on_data_file) options.on_data_file(path);
  if (options.on_note && options.prototxt.empty())
    options.on_note(Formatted("taking the %s from %s", given.is_text ? "weights" : "network", Quoted(path)));
  KILN_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  return WithContext(CaffeFile::Parse(file, !given.is_text), Printable(path));
}

}  // namespace kiln::caffe_import
