#include "callbacks.h"

#include <algorithm>
#include <cmath>

#include "kiln/base/text.h"
#include "tensors.h"

struct kiln_sample {
  std::vector<kiln::Tensor> tensors;
  /// Counts the calls of kiln_sample_add that failed, even those without the memory to say why.
  size_t failures = 0;
  kiln::Status first_failure;
};

namespace kiln::capi {
namespace {

// Roughly the share of a calibrated compile's time that has passed at each Stage.
constexpr double kFractions[] = {0.05, 0.1, 0.85, 0.95, 1};
double FractionAt(Stage stage) { return kFractions[static_cast<size_t>(stage)]; }

// In the order of Diagnostic::Severity.
constexpr kiln_severity kSeverities[] = {KILN_SEVERITY_NOTE, KILN_SEVERITY_WARNING, KILN_SEVERITY_ERROR};

StatusOr<Tensor> ToTensor(size_t dtype, const int64_t* shape, size_t rank, const void* data, size_t size) {
  if (dtype >= std::size(kDTypes)) return BadUsage("argument `dtype` is %d, which is no kiln_dtype", dtype);
  if (rank > 0) KILN_RETURN_IF_ERROR(NotNull(shape, "shape"));
  if (size > 0) KILN_RETURN_IF_ERROR(NotNull(data, "data"));
  StatusOr<Tensor> tensor = Tensor::FromBytes({kDTypes[dtype], Shape(shape, shape + rank)}, View(data, size));
  return tensor.ok() ? tensor : BadUsage("a calibration sample is wrong: %s", tensor.status().message());
}

}  // namespace

StatusOr<Callbacks> Callbacks::From(const kiln_callbacks* given) {
  Callbacks callbacks;
  if (given == nullptr) return callbacks;
  KILN_RETURN_IF_ERROR(CheckSize(given, "callbacks"));
  const size_t known = std::min(given->struct_size, sizeof(kiln_callbacks));
  if (std::ranges::any_of(View(given, given->struct_size).subspan(known), std::identity())) {
    return Unsupported("`callbacks` sets a field that is newer than this library; upgrade Kiln");
  }
  std::memcpy(&callbacks.given_, given, known);
  if (given->sample_count > 0 && given->read_sample == nullptr) return NotNull(nullptr, "callbacks->read_sample");
  return callbacks;
}

CompileHooks Callbacks::Hooks() {
  CompileHooks hooks;
  hooks.on_diagnostic = [this](const Diagnostic& diagnostic) { Tell(diagnostic); };
  hooks.on_stage = [this](Stage stage) { Progress(std::string(Name(stage)), FractionAt(stage)); };
  hooks.on_calibration = [this](size_t done, size_t total) {
    const double share = static_cast<double>(done) / static_cast<double>(total);
    Progress("calibrating", std::lerp(FractionAt(Stage::kOptimized), FractionAt(Stage::kQuantized), share));
  };
  if (given_.is_cancelled != nullptr) hooks.is_cancelled = [this] { return IsCancelled(); };
  if (given_.read_sample != nullptr) {
    hooks.sample_count = given_.sample_count;
    hooks.sample = [this](size_t index) { return ReadSample(index); };
  }
  return hooks;
}

void Callbacks::Tell(const Diagnostic& diagnostic) const {
  if (given_.on_diagnostic == nullptr) return;
  const Diagnostic text{diagnostic.severity, diagnostic.message, Printable(diagnostic.node)};
  const std::string json = ToJson(text);
  const kiln_diagnostic told{sizeof(told), kSeverities[static_cast<size_t>(text.severity)], text.message.c_str(),
                             text.node.c_str(), json.c_str()};
  given_.on_diagnostic(given_.user_data, &told);
}

void Callbacks::Finish(const NetInfo& info) {
  for (const StepInfo& step : info.steps) {
    for (const std::string& note : step.notes) {
      const std::string message = Formatted("node %s (%s): %s", Quoted(step.name), step.op, Printable(note));
      Tell({Diagnostic::Severity::kNote, message, step.name});
    }
  }
  for (const std::string& note : info.notes) Tell({Diagnostic::Severity::kNote, Printable(note)});
  if (fraction_ < 1) Progress(info.stage, 1);  // The compile was to stop after an earlier stage.
}

void Callbacks::Progress(const std::string& stage, double fraction) {
  fraction_ = std::max(fraction_, fraction);
  if (given_.on_progress != nullptr) given_.on_progress(given_.user_data, stage.c_str(), fraction_);
  next_poll_ = {};
}

// The compiler asks millions of times a second, and a callback may have to take an interpreter's lock.
bool Callbacks::IsCancelled() {
  constexpr std::chrono::milliseconds kBetweenPolls{10};
  if (std::chrono::steady_clock::now() < next_poll_) return false;
  const bool cancelled = given_.is_cancelled(given_.user_data) != 0;
  next_poll_ = std::chrono::steady_clock::now() + kBetweenPolls;
  return cancelled;
}

StatusOr<std::vector<Tensor>> Callbacks::ReadSample(size_t index) const {
  kiln_sample sample;
  const bool stopped = given_.read_sample(given_.user_data, index, &sample) != 0;
  KILN_RETURN_IF_ERROR(sample.first_failure);
  if (sample.failures > 0) return TooLarge("out of memory");
  if (stopped) return absl::CancelledError(Formatted("cancelled while reading calibration sample %d", index));
  return std::move(sample.tensors);
}

}  // namespace kiln::capi

kiln_error* kiln_sample_add(kiln_sample* sample, kiln_dtype dtype, const int64_t* shape, size_t rank, const void* data,
                            size_t size) {
  // From C it may be any int, which C++ may not read as the enumeration.
  const auto number = std::bit_cast<uint32_t>(dtype);
  kiln_error* error = kiln::capi::Call([&]() -> kiln::Status {
    KILN_RETURN_IF_ERROR(kiln::capi::NotNull(sample, "sample"));
    const kiln::StatusOr<kiln::Tensor> tensor = kiln::capi::ToTensor(number, shape, rank, data, size);
    if (tensor.ok()) sample->tensors.push_back(*tensor);
    sample->first_failure.Update(tensor.status());
    return tensor.status();
  });
  if (error != nullptr && sample != nullptr) ++sample->failures;
  return error;
}
