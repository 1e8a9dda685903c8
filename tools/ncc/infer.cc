#include <map>
#include <set>

#include "../summary.h"
#include "kiln/base/file.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"
#include "kiln/runtime/program.h"
#include "ncc.h"

namespace kiln::ncc {
namespace {

namespace fs = std::filesystem;

// As in nncase, the sample's base name. Samples that share one keep their folders and suffixes.
std::vector<fs::path> ResultPaths(const std::vector<std::string>& samples, const Arguments& arguments) {
  std::map<fs::path, int> counts;
  for (const std::string& sample : samples) ++counts[NativePath(sample).stem()];
  std::vector<fs::path> paths;
  for (const std::string& sample : samples) {
    const fs::path file = NativePath(sample);
    const fs::path name =
        counts[file.stem()] == 1 ? file.stem() : file.lexically_relative(NativePath(arguments.dataset));
    paths.push_back(NativePath(arguments.output) / name += ".bin");
  }
  return paths;
}

Status CheckResultPaths(const std::vector<fs::path>& paths, std::vector<std::string> sources,
                        const Arguments& arguments) {
  sources.push_back(arguments.input);
  for (const fs::path& path : paths) KILN_RETURN_IF_ERROR(CheckNotAnInput(Utf8(path), sources));
  const std::set<fs::path> ours(paths.begin(), paths.end());
  if (ours.size() < paths.size())
    return Invalid("two samples in %s would have one result; rename one", Quoted(arguments.dataset));
  std::error_code missing;
  for (const fs::path& entry : fs::directory_iterator(NativePath(arguments.output), missing)) {
    if (entry.extension() != ".bin" || ours.contains(entry) || !CheckNotAnInput(Utf8(entry), sources).ok()) continue;
    return BadUsage("%s is not from these samples, and would pass for a result; remove it, or choose another folder",
                    Quoted(Utf8(entry)));
  }
  return OkStatus();
}

}  // namespace

Status Infer(const Arguments& arguments) {
  KILN_ASSIGN_OR_RETURN(const std::vector<std::string> samples, ListSamples(arguments));
  KILN_ASSIGN_OR_RETURN(const Bytes file, ReadFile(arguments.input));
  KILN_ASSIGN_OR_RETURN(const Program program, WithContext(Program::Load(file), Printable(arguments.input)));
  const NetInfo& info = program.info();
  if (info.inputs.size() != 1) {
    return Unsupported("ncc feeds one input, and the model has %d; use `kiln run`", info.inputs.size());
  }
  const std::vector<fs::path> paths = ResultPaths(samples, arguments);
  KILN_RETURN_IF_ERROR(CheckResultPaths(paths, samples, arguments));

  const TensorType& type = info.inputs[0].type;
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());
  std::vector<Bytes> results(samples.size());
  std::vector<std::pair<std::string, ByteView>> files;
  for (size_t i = 0; i < samples.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(const Tensor sample, ReadSample(samples[i], arguments, type.shape, type.dtype));
    const Tensor input = type.dtype == DType::kFloat32 ? ToReal(sample, arguments) : sample;
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, session.Run(std::span(&input, 1)));
    for (const Tensor& output : outputs) AppendBytes(results[i], output.bytes());
    files.emplace_back(Utf8(paths[i]), results[i]);
  }
  std::error_code reported_by_write;
  for (const fs::path& path : paths) fs::create_directories(path.parent_path(), reported_by_write);
  KILN_RETURN_IF_ERROR(WriteFiles(files));
  cli::PrintNetInfo(info);
  absl::PrintF("\nsimulated %d sample%s into %s\n", samples.size(), samples.size() == 1 ? "" : "s",
               Printable(arguments.output));
  return OkStatus();
}

}  // namespace kiln::ncc
