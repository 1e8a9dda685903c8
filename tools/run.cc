// kiln run.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>

#include "commands.h"
#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/data/dataset.h"
#include "kiln/data/npy.h"

namespace kiln::cli {
namespace {

void PrintSummary(const TensorInfo& info, const Tensor& output) {
  const Tensor real = AsFloats(output);
  const std::span<const float> values = real.values<float>();
  absl::PrintF("%s %s", Printable(info.name), ToString(info.type));
  if (values.empty()) {
    absl::PrintF("\n");
  } else if (output.shape().empty() ||
             std::ranges::max(output.shape()) == output.size()) {  // A vector: scores of classes.
    absl::PrintF(", largest:\n");
    for (const int64_t index : TopIndices(values, 5)) absl::PrintF("  %5d  %g\n", index, values[index]);
  } else {
    const auto [min, max] = std::ranges::minmax(values);
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
    absl::PrintF(": min %g, max %g, mean %g\n", min, max, mean);
  }
}

// Several samples take the place of a batch of 1, or else get an axis of their own.
Shape Stacked(Shape shape, int64_t samples) {
  if (samples == 1) return shape;
  if (shape.empty() || shape[0] != 1) shape.insert(shape.begin(), 1);
  shape[0] = samples;
  return shape;
}

Status WriteOutputs(const std::string& directory, const std::vector<TensorInfo>& infos, const std::vector<Bytes>& data,
                    int64_t samples) {
  std::error_code reported_by_write;
  std::filesystem::create_directories(directory, reported_by_write);
  for (size_t i = 0; i < infos.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(const Tensor output,
                          Tensor::FromBytes({infos[i].type.dtype, Stacked(infos[i].type.shape, samples)}, data[i]));
    KILN_RETURN_IF_ERROR(WriteFile(StrFormat("%s/output_%d.npy", directory, i), ToNpy(output)));
  }
  return OkStatus();
}

}  // namespace

std::vector<int64_t> TopIndices(std::span<const float> scores, size_t count) {
  std::vector<int64_t> indices(scores.size());
  std::iota(indices.begin(), indices.end(), 0);
  const auto rank = [&](int64_t i) {
    return std::tuple(std::isnan(scores[i]), std::isnan(scores[i]) ? 0 : -scores[i], i);
  };
  const auto kept = static_cast<int64_t>(std::min(count, indices.size()));
  std::ranges::partial_sort(indices, indices.begin() + kept, {}, rank);
  indices.resize(kept);
  return indices;
}

Status RunCommand(const Arguments& arguments) {
  KILN_ASSIGN_OR_RETURN(const Program program, OpenProgram(arguments));
  const NetInfo& info = program.info();
  KILN_ASSIGN_OR_RETURN(const Dataset dataset, Dataset::Open(arguments.inputs, info.inputs));
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());

  const size_t samples = dataset.size();
  std::vector<Bytes> collected(info.outputs.size());
  for (size_t sample = 0; sample < samples; ++sample) {
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs, dataset.Get(sample));
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs,
                          WithContext(session.Run(inputs), Printable(arguments.file)));
    if (arguments.output.empty() && samples > 1) absl::PrintF("sample %d\n", sample);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (arguments.output.empty()) {
        PrintSummary(info.outputs[i], outputs[i]);
      } else {
        AppendBytes(collected[i], outputs[i].bytes());
      }
    }
  }
  return arguments.output.empty()
             ? OkStatus()
             : WriteOutputs(arguments.output, info.outputs, collected, static_cast<int64_t>(samples));
}

}  // namespace kiln::cli
