#include "manual.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "kiln/base/status.h"

namespace kiln::cli {
namespace {

std::vector<const CLI::App*> Commands(const CLI::App& app) {
  return app.get_subcommands([](const CLI::App*) { return true; });
}

// The zero-width \& keeps a leading dot or quote from being read as a request.
std::string Roff(const std::string& text) {
  return "\\&" + absl::StrReplaceAll(text, {{"\\", "\\e"}, {"-", "\\-"}, {"`", ""}});
}

std::string Entry(const CLI::Option& option) {
  return Formatted(".TP\n\\fB%s\\fR %s\n%s\n", Roff(option.get_name()), Roff(option.get_type_name()),
                   Roff(option.get_description()));
}

}  // namespace

std::string ManPage(const CLI::App& app) {
  std::string page =
      absl::StrCat(".TH KILN 1 \"\" \"kiln " KILN_VERSION "\"\n.SH NAME\nkiln \\- ", Roff(app.get_description()),
                   "\n.SH SYNOPSIS\n.B kiln\n.I COMMAND\n[\\fIARGUMENT\\fR...]\n.SH COMMANDS\n");
  for (const CLI::App* command : Commands(app)) {
    absl::StrAppend(&page, ".SS ", command->get_name(), "\n", Roff(command->get_description()), "\n");
    for (const CLI::Option* option : command->get_options()) {
      if (option != command->get_help_ptr() && option->get_group() == "Options") page += Entry(*option);
    }
  }
  page += ".SH OPTIONS FOR COMPILING\nEvery command that takes a model takes these.\n";
  for (const CLI::Option* option : app.get_subcommand("compile")->get_options()) {
    if (option->get_group() != "Options") page += Entry(*option);
  }
  return page + ".SH EXIT STATUS\n0 for success, 1 for a failure, and 2 for a wrong command line.\n";
}

std::string BashCompletion(const CLI::App& app) {
  std::vector<std::string> names;
  std::string cases;
  for (const CLI::App* command : Commands(app)) {
    names.push_back(command->get_name());
    std::vector<std::string> flags;
    for (const CLI::Option* option : command->get_options()) {
      if (option->nonpositional()) flags.push_back(option->get_name());
    }
    absl::StrAppendFormat(&cases, "      %s) words='%s' ;;\n", command->get_name(), absl::StrJoin(flags, " "));
  }
  return Formatted(R"sh(_kiln() {
  local word=${COMP_WORDS[COMP_CWORD]} words=
  if ((COMP_CWORD == 1)); then
    words='%s'
  elif [[ $word == -* ]]; then
    case ${COMP_WORDS[1]} in
%s    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}
complete -o default -F _kiln kiln
)sh",
                   absl::StrJoin(names, " "), cases);
}

}  // namespace kiln::cli
