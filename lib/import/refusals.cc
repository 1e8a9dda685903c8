// The part of ModelBuilder that lists the nodes that cannot be imported, and says what the user can do.
#include <algorithm>

#include "import/builder.h"
#include "kiln/base/diagnostic.h"
#include "kiln/base/text.h"

namespace kiln {

void ModelBuilder::Refuse(const std::string& node, const std::string& kind, const Status& reason) {
  refusals_.push_back({node, Formatted("node %s (%s): %s", Quoted(node), kind, reason.message()), reason.code(),
                       Message(reason).find("; ") != std::string::npos});
}

Status ModelBuilder::WithdrawRefusals(size_t count) {
  if (refusals_.size() == count) return OkStatus();
  const std::span<const Refusal> inner = std::span(refusals_).subspan(count);
  std::vector<std::string> sentences;
  for (const Refusal& refusal : inner) sentences.push_back(refusal.sentence);
  const std::string text = Join(sentences, ", and ");
  Status error = std::ranges::all_of(inner, &Refusal::is_invalid) ? Invalid("%s", text) : Unsupported("%s", text);
  refusals_.resize(count);
  return error;
}

// One line of advice for each kind of error. A reason of the form "cause; way out" has its own, and adds none.
std::string ModelBuilder::AdviceFor(const std::vector<std::string>& cut) const {
  const auto any = [&](absl::StatusCode code) {
    return std::ranges::any_of(refusals_, [&](const Refusal& one) { return one.code == code && !one.has_advice; });
  };
  const std::string sizes = Join(chosen_sizes_, ", ");
  const bool is_lacking = std::ranges::count(refusals_, absl::StatusCode::kUnimplemented, &Refusal::code) > 0;
  std::string advice;
  if (any(absl::StatusCode::kInvalidArgument)) {
    advice += !sizes.empty()       ? Formatted("\nThe model cannot take the size %s; choose another.", sizes)
              : has_assumed_batch_ ? "\nIts open batch size was taken as 1. If it needs another, give --input-shape."
                                   : "\nThe model contradicts itself there; export it again.";
  }
  if (any(absl::StatusCode::kResourceExhausted))
    advice +=
        sizes.empty() ? "\nExport the model for a smaller size." : Formatted("\nChoose a smaller size than %s.", sizes);
  if (!cut.empty() && (is_lacking || sizes.empty())) {
    advice += "\nTo end the model before them, add";
    for (const std::string& name : cut) advice += " --output " + Quoted(name);
  } else if (any(absl::StatusCode::kUnimplemented)) {
    advice += "\nExport the model without what is not supported; `kiln operators` lists what is.";
  }
  return advice;
}

Status ModelBuilder::CheckRefusals(const std::vector<std::string>& cut) const {
  if (refusals_.empty()) return OkStatus();
  // A file that is missing is no fault of the nodes or the sizes.
  const auto unread = std::ranges::find(refusals_, absl::StatusCode::kNotFound, &Refusal::code);
  if (unread != refusals_.end()) return Blame(absl::NotFoundError(unread->sentence), unread->node, unread->sentence);
  std::string list;
  for (const Refusal& refusal : refusals_) list += "\n  " + refusal.sentence;
  Status error = Unsupported("%d of the model's nodes cannot be imported:%s%s", refusals_.size(), list, AdviceFor(cut));
  for (const Refusal& refusal : refusals_) error = Blame(std::move(error), refusal.node, refusal.sentence);
  return error;
}

}  // namespace kiln
