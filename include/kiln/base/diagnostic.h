// Messages in a form that a tool can place beside the node that they are about.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kiln/base/status.h"

namespace kiln {

struct Diagnostic {
  enum class Severity : uint8_t {
    /// Something to know, such as a default that was chosen for the user.
    kNote,
    /// Something that is probably wrong.
    kWarning,
    kError,
  };
  Severity severity = Severity::kNote;
  /// Complete in itself, and safe to print.
  std::string message;
  /// The node's name as the model has it. Empty if the message is about no one node.
  std::string node;

  bool operator==(const Diagnostic&) const = default;
};

/// "note", "warning" or "error".
std::string_view Name(Diagnostic::Severity severity);

/// The same error, which also records that `node` is at fault, for the reason in `message`. An error may blame any
/// number of nodes, and WithContext keeps them.
Status Blame(Status error, std::string_view node, std::string_view message);

/// One diagnostic for each node that an error blames, or else one for the error as a whole. None for success.
std::vector<Diagnostic> Diagnostics(const Status& status);

/// Attaches the size that did not fit to a TooLarge error, so that the closest of several attempts can be reported.
Status WithBytesNeeded(Status error, int64_t bytes);
/// INT64_MAX if the error has no such size.
int64_t BytesNeeded(const Status& error);

}  // namespace kiln
