#include "kiln/driver/options.h"

#include <algorithm>
#include <numeric>

#include <absl/strings/ascii.h>

#include "driver/internal.h"
#include "driver/option_table.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

// Levenshtein distance.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      diagonal = std::exchange(row[j + 1], std::min({row[j] + 1, row[j + 1] + 1, diagonal + (letter == b[j] ? 0 : 1)}));
    }
  }
  return row.back();
}

// A key that starts or ends like the one given counts as near, however much longer it is.
std::string_view NearestKey(const std::vector<TableOption>& table, std::string_view given) {
  const std::string key = absl::AsciiStrToLower(std::string(given.substr(0, 64)));
  const auto distance = [&](const TableOption& option) {
    const size_t edits = EditDistance(key, option.key);
    const bool is_part = key.size() >= 3 && (option.key.starts_with(key) || option.key.ends_with(key));
    return std::pair(is_part ? std::min<size_t>(edits, 1) : edits, edits);
  };
  return std::ranges::min_element(table, {}, distance)->key;
}

Status Apply(const TableOption& option, const std::string& value, CompileOptions& options) {
  if (option.check) KILN_RETURN_IF_ERROR(option.check(value));
  return option.Set(options, value);
}

}  // namespace

StatusOr<TableOption> FindOption(std::string_view key) {
  const std::vector<TableOption>& table = OptionTable();
  const auto option = std::ranges::find(table, key, &TableOption::key);
  if (option != table.end()) return *option;
  return BadUsage("there is no option %s; the nearest is '%s'", Quoted(key), NearestKey(table, key));
}

StatusOr<CompileOptions> Override(const CompileOptions& base, const CompileOptions& over) {
  CompileOptions result{.explicit_keys = base.explicit_keys, .config_files = base.config_files};
  result.explicit_keys.insert(over.explicit_keys.begin(), over.explicit_keys.end());
  for (const TableOption& option : OptionTable()) {
    const bool is_given = over.explicit_keys.contains(option.key) || !option.Changed(over).empty();
    for (const std::string& value : option.Changed(is_given ? over : base)) {
      KILN_RETURN_IF_ERROR(Apply(option, value, result));
    }
  }
  return result;
}

std::vector<OptionInfo> AllOptions() {
  const std::vector<TableOption>& table = OptionTable();
  return {table.begin(), table.end()};
}

Status CompileOptions::Set(std::string_view key, std::string_view value) {
  return Guarded([&]() -> Status {
    if (key == "config") {
      KILN_ASSIGN_OR_RETURN(const CompileOptions config, ReadConfig(std::string(value)));
      std::vector<std::string> files = config_files;
      files.emplace_back(value);
      KILN_ASSIGN_OR_RETURN(*this, Override(config, *this));
      config_files = std::move(files);
      return OkStatus();
    }
    KILN_ASSIGN_OR_RETURN(const TableOption option, FindOption(key));
    CompileOptions changed = *this;
    KILN_RETURN_IF_ERROR(Apply(option, std::string(value), changed));
    changed.explicit_keys.emplace(key);
    *this = std::move(changed);
    return OkStatus();
  });
}

}  // namespace kiln
