// Running programs on files.
#include "kiln/data/dataset.h"

#include <algorithm>

#include "boundary.h"
#include "kiln/driver/caller_steps.h"
#include "kiln/driver/compare.h"
#include "tensors.h"

using kiln::BadUsage;
using kiln::Dataset;
using kiln::Status;
using kiln::StatusOr;
using kiln::Tensor;
using kiln::capi::Call;
using kiln::capi::Create;
using kiln::capi::NotNull;

struct kiln_dataset {
  Dataset dataset;
  size_t required_inputs;
};

namespace {

StatusOr<Dataset> Open(const kiln_program* program, const char* const* paths, size_t path_count) {
  KILN_RETURN_IF_ERROR(NotNull(program, "program"));
  if (path_count > 0) KILN_RETURN_IF_ERROR(NotNull(static_cast<const void*>(paths), "paths"));
  std::vector<std::string> list;
  for (const char* path : std::span(paths, path_count)) {
    if (path == nullptr) return BadUsage("paths[%d] is NULL", list.size());
    list.emplace_back(path);
  }
  return Dataset::Open(list, program->program.info().inputs);
}

}  // namespace

kiln_error* kiln_dataset_open(const kiln_program* program, const char* const* paths, size_t path_count,
                              kiln_dataset** out_dataset) {
  return Create(out_dataset, [&]() -> StatusOr<kiln_dataset> {
    KILN_ASSIGN_OR_RETURN(Dataset dataset, Open(program, paths, path_count));
    const auto is_required = [](const kiln::TensorInfo& input) { return !input.default_value; };
    const size_t required = std::ranges::count_if(program->program.info().inputs, is_required);
    return kiln_dataset{std::move(dataset), required};
  });
}

size_t kiln_dataset_get_sample_count(const kiln_dataset* dataset) {
  return dataset != nullptr ? dataset->dataset.size() : 0;
}

kiln_error* kiln_dataset_read(const kiln_dataset* dataset, size_t index, const kiln_output* buffers,
                              size_t buffer_count) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(dataset, "dataset"));
    std::vector<std::span<uint8_t>> spans;
    KILN_RETURN_IF_ERROR(kiln::capi::Unwrap(buffers, buffer_count, "buffers", spans));
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> sample, dataset->dataset.Get(index));
    if (spans.size() < dataset->required_inputs || spans.size() > sample.size()) {
      return BadUsage("the network has %d inputs, but %d buffers were given", sample.size(), spans.size());
    }
    for (size_t i = 0; i < spans.size(); ++i) {
      const kiln::ByteView bytes = sample[i].bytes();
      if (spans[i].size() != bytes.size())
        return BadUsage("input %d takes %d bytes, not %d", i, bytes.size(), spans[i].size());
      std::ranges::copy(bytes, spans[i].begin());
    }
    return kiln::OkStatus();
  });
}

kiln_error* kiln_dataset_read_labels(const kiln_dataset* dataset, const char* labels_path, int64_t* labels,
                                     size_t sample_count) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(dataset, "dataset"));
    KILN_RETURN_IF_ERROR(NotNull(labels, "labels"));
    KILN_ASSIGN_OR_RETURN(const std::vector<int64_t> classes,
                          dataset->dataset.Labels(labels_path != nullptr ? labels_path : ""));
    if (sample_count != classes.size()) return BadUsage("there are %d samples, not %d", classes.size(), sample_count);
    std::ranges::copy(classes, labels);
    return kiln::OkStatus();
  });
}

void kiln_dataset_destroy(kiln_dataset* dataset) { delete dataset; }

kiln_error* kiln_program_add_caller_steps(const kiln_program* program, kiln_program** out_program) {
  return Create(out_program, [&]() -> StatusOr<kiln::Program> {
    KILN_RETURN_IF_ERROR(NotNull(program, "program"));
    return kiln::WithCallerSteps(program->program);
  });
}

kiln_error* kiln_compare(const kiln_program* a, const kiln_program* b, const char* const* paths, size_t path_count,
                         char** out_json) {
  return Create(out_json, [&]() -> StatusOr<std::string> {
    KILN_ASSIGN_OR_RETURN(const Dataset samples_a, Open(a, paths, path_count));
    KILN_ASSIGN_OR_RETURN(const Dataset samples_b, Open(b, paths, path_count));
    KILN_ASSIGN_OR_RETURN(const auto comparison, kiln::ComparePrograms(a->program, samples_a, b->program, samples_b));
    return kiln::ToJson(comparison);
  });
}
