// The one table of options. The command line, its help, config files, their schema, stage files, the C API and the
// reference page all go through it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kiln/driver/options.h"

namespace kiln {

struct Option : OptionInfo {
  /// What a config file may have for the value. Text is always accepted.
  enum class Form : uint8_t { kText, kFlag, kPath, kInteger, kNumber, kNumbers, kShape, kAny };
  using Values = std::vector<std::string>;

  Form form = Form::kText;
  /// False for a value of the wrong form.
  std::function<bool(CompileOptions&, const std::string&)> set;
  /// The values that, set in order, restore the option exactly.
  std::function<Values(const CompileOptions&)> get;
  /// False if it is about one call rather than the network, so that a stage file leaves it out.
  bool travels = true;

  /// Whether a value may start with the name of a tensor and an equals sign.
  bool takes_names() const { return value_name.starts_with("[NAME=]"); }
  /// The words of a value name such as "speed|memory". Empty if the value is not one of a list.
  Values Choices() const;
  /// What `get` gives, or nothing if that is the default.
  Values Changed(const CompileOptions& options) const;
  /// The same, with paths that mean the same in any working directory.
  Values Portable(const CompileOptions& options) const;
};

std::vector<Option> OptionTable();

/// The error suggests the nearest key.
StatusOr<Option> FindOption(std::string_view key);

/// `base`, but for each option that `over` has set or changed.
StatusOr<CompileOptions> Override(const CompileOptions& base, const CompileOptions& over);

/// Errors name the file.
StatusOr<CompileOptions> ReadConfig(const std::string& path);

}  // namespace kiln
