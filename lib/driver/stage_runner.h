#pragma once

#include <memory>

#include "driver/stage_file.h"
#include "kiln/driver/compile.h"

namespace kiln {

/// Runs passes, shows the graph after each to the hooks, and dumps it if there is a directory.
class StageRunner {
 public:
  StageRunner(const CompileHooks& hooks, std::string dump_directory)
      : hooks_(hooks), dump_directory_(std::move(dump_directory)) {}

  const CompileHooks& hooks() const { return hooks_; }
  /// For a further run, whose dumps follow these.
  StageRunner With(const CompileHooks& hooks) const { return {hooks, *this}; }
  PassManager NewPasses();
  /// Runs the last passes on the way to `stage`.
  Status Run(Stage stage, const PassManager& passes, Checkpoint& checkpoint) const;

 private:
  StageRunner(const CompileHooks& hooks, const StageRunner& earlier)
      : hooks_(hooks), dump_directory_(earlier.dump_directory_), dumps_(earlier.dumps_) {}
  Status Dump(const Pass& pass, const Graph& graph);

  const CompileHooks& hooks_;
  std::string dump_directory_;
  std::shared_ptr<int> dumps_ = std::make_shared<int>();
  Status dump_status_;
};

}  // namespace kiln
