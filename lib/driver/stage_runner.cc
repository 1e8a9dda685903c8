#include "driver/stage_runner.h"

#include "kiln/base/file.h"
#include "kiln/base/path.h"
#include "kiln/ir/print.h"

namespace kiln {
namespace {

// Removes the IR dumps of an earlier compile, which may have had other passes. A dump is a numbered .txt and .dot pair.
void RemoveDumps(const std::filesystem::path& directory) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const std::vector<fs::path> entries(fs::directory_iterator(directory, ignored), {});
  for (const fs::path& drawing : entries) {
    const std::string name = Utf8(drawing.filename());
    const size_t digits = name.find_first_not_of("0123456789");
    const fs::path text = fs::path(drawing).replace_extension(".txt");
    if (!name.ends_with(".dot") || digits < 2 || name[digits] != '-' || !fs::exists(text, ignored)) continue;
    if (!AsText(ReadFile(Utf8(drawing)).value_or(Bytes())).starts_with("digraph")) continue;
    fs::remove(drawing, ignored);
    fs::remove(text, ignored);
  }
}

}  // namespace

PassManager StageRunner::NewPasses() {
  return PassManager([this](const Pass& pass, const Graph& graph, std::chrono::nanoseconds time) {
    if (hooks_.on_pass) hooks_.on_pass(pass, graph, time);
    if (!dump_directory_.empty()) dump_status_.Update(Dump(pass, graph));
  });
}

Status StageRunner::Dump(const Pass& pass, const Graph& graph) {
  std::error_code reported_by_write;
  std::filesystem::create_directories(NativePath(dump_directory_), reported_by_write);
  if (*dumps_ == 0) RemoveDumps(NativePath(dump_directory_));
  const std::string stem = Formatted("%s/%02d-%s", dump_directory_, (*dumps_)++, pass.name);
  KILN_RETURN_IF_ERROR(WriteFile(stem + ".txt", AsBytes(ToText(graph))));
  return WriteFile(stem + ".dot", AsBytes(ToGraphviz(graph)));
}

Status StageRunner::Run(Stage stage, const PassManager& passes, Checkpoint& checkpoint) const {
  KILN_RETURN_IF_ERROR(passes.Run(checkpoint.graph));
  KILN_RETURN_IF_ERROR(dump_status_);
  checkpoint.graph.Renumber();  // So that what follows is the same whether or not the graph goes through a file.
  const bool is_repeated = stage > Stage::kParsed && checkpoint.stage == stage;
  checkpoint.stage = stage;
  if (hooks_.on_stage && !is_repeated) hooks_.on_stage(stage);
  return OkStatus();
}

}  // namespace kiln
