// The man page and shell completion, generated from the command line's definition so that they stay in step with it.
#pragma once

#include <string>

#include <CLI/CLI.hpp>

namespace kiln::cli {

/// In the man macros of roff.
std::string ManPage(const CLI::App& app);
std::string BashCompletion(const CLI::App& app);

}  // namespace kiln::cli
