// Every option: the driver's own, the pipeline's and those of each target.
#pragma once

#include <string>
#include <vector>

#include "kiln/driver/options.h"

namespace kiln {

struct TableOption : Option<CompileOptions> {
  using Option::Option;

  /// False if it is about one call rather than the network, so that a stage file leaves it out.
  bool is_in_stage_files = true;

  /// What `get` gives, or nothing if that is the default.
  Texts Changed(const CompileOptions& options) const;
  /// The same, with paths that mean the same in any working directory.
  Texts Portable(const CompileOptions& options) const;
};

const std::vector<TableOption>& OptionTable();

/// The error suggests the nearest key.
StatusOr<TableOption> FindOption(std::string_view key);

/// `base`, overridden by each option that `over` has set or changed.
StatusOr<CompileOptions> Override(const CompileOptions& base, const CompileOptions& over);

/// Errors name the file.
StatusOr<CompileOptions> ReadConfig(const std::string& path);

}  // namespace kiln
