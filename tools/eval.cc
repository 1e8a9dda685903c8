// kiln eval.
#include <algorithm>
#include <cstdio>

#include "commands.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "kiln/data/npy.h"

namespace kiln::cli {
namespace {

StatusOr<std::vector<int64_t>> ReadLabels(const Arguments& arguments, const Dataset& dataset) {
  if (!arguments.labels.empty()) {
    KILN_ASSIGN_OR_RETURN(const Tensor array, ReadNpy(arguments.labels));
    const Tensor labels = CastTo(array, DType::kInt64);
    if (labels.values<int64_t>().size() != dataset.size()) {
      return Invalid("%s has shape %s, but must hold one class for each of %d samples", Printable(arguments.labels),
                     ToString(labels.shape()), dataset.size());
    }
    return std::vector<int64_t>(labels.values<int64_t>().begin(), labels.values<int64_t>().end());
  }
  std::vector<int64_t> labels;
  for (size_t i = 0; i < dataset.size(); ++i) {
    const std::optional<int64_t> label = dataset.label(i);
    if (!label)
      return Invalid("%s: put each sample in a folder named by its class number, or give --labels",
                     Printable(arguments.data));
    labels.push_back(*label);
  }
  return labels;
}

}  // namespace

Status EvalCommand(const Arguments& arguments) {
  KILN_ASSIGN_OR_RETURN(const Program program, OpenProgram(arguments));
  const NetInfo& info = program.info();
  if (info.inputs.size() != 1 || info.outputs.size() != 1) {
    return Unsupported("%s: eval needs a classifier, with one input and one output", Printable(arguments.file));
  }
  KILN_ASSIGN_OR_RETURN(const Dataset dataset, Dataset::Open(arguments.data, info.inputs[0]));
  if (dataset.skipped() > 0) absl::FPrintF(stderr, "note: skipped %d files that are not samples\n", dataset.skipped());
  KILN_ASSIGN_OR_RETURN(const std::vector<int64_t> labels, ReadLabels(arguments, dataset));
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());

  double first = 0;
  double among_five = 0;
  for (size_t i = 0; i < dataset.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(const Tensor input, dataset.Get(i));
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs,
                          WithContext(session.Run({&input, 1}), Printable(arguments.file)));
    const std::vector<int64_t> top = TopIndices(AsFloats(outputs[0]).values<float>(), 5);
    const auto hit = std::ranges::find(top, labels[i], [&](int64_t index) { return index - arguments.label_offset; });
    among_five += hit != top.end() ? 1 : 0;
    first += hit != top.end() && hit == top.begin() ? 1 : 0;
  }
  const auto count = static_cast<double>(dataset.size());
  if (arguments.json) {
    absl::PrintF("{\"samples\":%d,\"top1\":%g,\"top5\":%g,\"simulated\":%s}\n", dataset.size(), first / count,
                 among_five / count, IsSimulated(info) ? "true" : "false");
  } else {
    absl::PrintF("top-1 %.1f%%, top-5 %.1f%% on %d samples%s\n", 100 * first / count, 100 * among_five / count,
                 dataset.size(), IsSimulated(info) ? " (simulated)" : "");
  }
  return OkStatus();
}

}  // namespace kiln::cli
