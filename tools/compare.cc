// kiln compare.
#include "kiln/driver/compare.h"

#include <algorithm>

#include "commands.h"
#include "console.h"
#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "open.h"

namespace kiln::cli {
namespace {

constexpr double kIdentical = 200;

std::string Decibels(const Comparison::Pair& pair) {
  return pair.snr_db >= kIdentical && !pair.rescaled ? "identical"
                                                     : Formatted("%.1f dB%s", pair.snr_db, pair.rescaled ? "*" : "");
}

void Print(const Comparison& comparison) {
  std::vector<std::vector<std::string>> rows = {{"", "SNR", "max diff", "op", "shape", "name"}};
  const auto add = [&](const Comparison::Pair& pair) {
    const std::string other = pair.counterpart == pair.name ? "" : "  = " + ShortName(pair.counterpart);
    rows.push_back({pair.snr_db < comparison.threshold_db ? "!" : "", Decibels(pair),
                    Formatted("%.3g", pair.max_difference), Printable(pair.op), ToString(pair.shape),
                    ShortName(pair.name) + other});
  };
  std::ranges::for_each(comparison.layers, add);
  std::ranges::for_each(comparison.outputs, add);
  PrintTable(rows);
  absl::PrintF("\n");
  if (std::ranges::any_of(comparison.layers, &Comparison::Pair::rescaled)) {
    absl::PrintF("* after fitting a scale and offset to each channel, which quantisation changed or the file lacks\n");
  }
  if (comparison.unpaired > 0) absl::PrintF("%d results have no counterpart, and are left out\n", comparison.unpaired);

  const Comparison::Pair worst = std::ranges::min(comparison.outputs, {}, &Comparison::Pair::snr_db);
  if (comparison.parts_at) {
    const Comparison::Pair& layer = comparison.layers[*comparison.parts_at];
    absl::PrintF("they diverge at %s (%s), the first layer below %g dB", Quoted(layer.name), Printable(layer.op),
                 comparison.threshold_db);
  } else if (worst.snr_db < comparison.threshold_db) {
    absl::PrintF("they diverge only at the outputs, which are below %g dB", comparison.threshold_db);
  } else {
    absl::PrintF("they agree to %g dB or better", comparison.threshold_db);
  }
  absl::PrintF("; the worst output is %s: %s\n", Quoted(worst.name), Decibels(worst));
}

// A source model is compared unoptimised. Unless options say otherwise, it gets the preprocessing of `other`.
StatusOr<Program> Open(Arguments arguments, const std::string& file, const NetInfo* other) {
  arguments.file = file;
  arguments.has_options = false;
  CompileOptions& options = arguments.options;
  if (!options.explicit_keys.contains("stop-after")) options.stop_after = Stage::kParsed;
  if (other != nullptr) AdoptPreprocessing(*other, options);
  return OpenProgram(arguments);
}

// Reads the first sample too, so that one which does not fit is blamed on the right file.
StatusOr<Dataset> OpenSamples(const Arguments& arguments, const std::string& file, const Program& program) {
  StatusOr<Dataset> dataset = Dataset::Open(arguments.inputs, program.info().inputs);
  KILN_RETURN_IF_ERROR(
      WithContext(dataset.ok() ? dataset->Get(0).status() : dataset.status(), "for " + Printable(file)));
  return dataset;
}

void NoteSample(const Dataset& dataset, bool has_state) {
  NoteSkipped(dataset.skipped());
  if (has_state && dataset.size() > 1) {
    absl::FPrintF(stderr, "note: comparing the last of %d calls in a row\n", dataset.size());
  } else if (dataset.is_folder()) {
    absl::FPrintF(stderr, "note: comparing on %s, the first of %d\n", Printable(dataset.FileOf(0, 0)), dataset.size());
  }
}

}  // namespace

Status CompareCommand(const Arguments& arguments) {
  KILN_ASSIGN_OR_RETURN(const Bytes bytes, ReadFile(arguments.file));
  const bool is_in_order = Program::Recognizes(bytes);  // A source model goes second, to copy preprocessing.
  const std::string& leader = is_in_order ? arguments.file : arguments.reference;
  const std::string& follower = is_in_order ? arguments.reference : arguments.file;
  KILN_ASSIGN_OR_RETURN(Program a, Open(arguments, leader, nullptr));
  KILN_ASSIGN_OR_RETURN(Program b, Open(arguments, follower, &a.info()));
  if (!is_in_order) std::swap(a, b);

  KILN_ASSIGN_OR_RETURN(const Dataset samples_of_a, OpenSamples(arguments, arguments.file, a));
  KILN_ASSIGN_OR_RETURN(const Dataset samples_of_b, OpenSamples(arguments, arguments.reference, b));
  NoteSample(samples_of_a, !a.info().state.empty() || !b.info().state.empty());
  KILN_ASSIGN_OR_RETURN(const Comparison comparison,
                        ComparePrograms(a, samples_of_a, b, samples_of_b, arguments.threshold_db));
  if (arguments.json) {
    absl::PrintF("%s\n", ToJson(comparison));
  } else {
    Print(comparison);
  }
  return OkStatus();
}

}  // namespace kiln::cli
