// Writes an artifact and its companions, without overwriting a file of the user's.

#include "kiln/base/file.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "kiln/driver/compile.h"

namespace kiln {
namespace {

// The user did not choose a companion's path, so it may be one of their own files.
Status CheckWrittenByKiln(const std::string& path, const Companion& companion) {
  if (std::error_code missing; !std::filesystem::is_regular_file(NativePath(path), missing)) return OkStatus();
  KILN_ASSIGN_OR_RETURN(const Bytes old, ReadFile(path));
  const std::string_view signature = AsText(companion.bytes).substr(0, companion.signature_bytes);
  if (old.empty() || AsText(old).starts_with(signature)) return OkStatus();
  return BadUsage(
      "%s goes with the output, and would replace a file that Kiln did not write; move that file, or choose "
      "another name for the output",
      Quoted(path));
}

}  // namespace

std::string CompanionPath(const std::string& path, const Companion& companion) {
  return Utf8(NativePath(path).replace_extension()) + companion.suffix;
}

Status WriteArtifact(const Artifact& artifact, const std::string& path,
                     std::span<const std::pair<std::string, ByteView>> further) {
  return Guarded([&]() -> Status {
    std::vector<std::pair<std::string, ByteView>> files(further.begin(), further.end());
    for (const Companion& companion : artifact.companions) {
      files.emplace_back(CompanionPath(path, companion), companion.bytes);
    }
    files.emplace_back(path, artifact.bytes);
    for (const auto& [name, bytes] : files) KILN_RETURN_IF_ERROR(CheckNotAnInput(name, artifact.sources));
    for (const Companion& companion : artifact.companions) {
      KILN_RETURN_IF_ERROR(CheckWrittenByKiln(CompanionPath(path, companion), companion));
    }
    return WriteFiles(files);
  });
}

}  // namespace kiln
