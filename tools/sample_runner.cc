#include "sample_runner.h"

#include "kiln/base/text.h"
#include "kiln/pipeline/detections.h"

namespace kiln::cli {
namespace {

std::vector<Tensor> PartOfEach(std::vector<Tensor> tensors, std::span<const TensorInfo> parts, int64_t index) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    const TensorType& type = parts[i].type;
    if (parts[i].default_value) continue;
    tensors[i] =
        Tensor::FromBytes(type, tensors[i].bytes().subspan(index * type.byte_size(), type.byte_size())).value();
  }
  return tensors;
}

}  // namespace

StatusOr<SampleRunner> SampleRunner::Open(std::string file, const Program& program, std::vector<TensorInfo> inputs,
                                          std::span<const std::string> paths, WholeBatch whole) {
  KILN_ASSIGN_OR_RETURN(Dataset dataset, Dataset::Open(paths, inputs));
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());
  SampleRunner runner(std::move(file), program.info(), std::move(dataset), std::move(session));
  NetInfo& info = runner.info_;
  info.inputs = std::move(inputs);
  const Dataset* pictures = runner.batches_.pictures();
  if (pictures == nullptr) return runner;

  const int64_t batch = info.inputs[0].type.shape[0];
  const bool is_whole = !pictures->is_folder() && static_cast<int64_t>(pictures->size()) == batch;
  const std::optional<std::vector<TensorInfo>> outputs = OneOfBatch(info.outputs, batch);
  if (is_whole && (whole == WholeBatch::kOneSample || !outputs || !info.state.empty())) return runner;
  if (!outputs || !info.state.empty()) {
    return Invalid("%s takes %d pictures at once, but %s; give whole batches as .npy, or compile it for one picture",
                   Printable(runner.file_), batch,
                   outputs ? "has state, which they would not follow" : "an output has no first axis of that size");
  }
  runner.batch_ = batch;
  info.inputs = OneOfBatch(info.inputs, batch).value_or(info.inputs);
  info.outputs = *outputs;
  return runner;
}

bool SampleRunner::GivesBoxesOfOnePicture() const {
  constexpr size_t kCount = 1;
  return Detections::AreGivenBy(info_) && info_.outputs.size() > kCount &&
         info_.outputs[kCount].type.element_count() == 1;
}

StatusOr<SampleRunner::Sample> SampleRunner::Run(size_t index) {
  const auto place = static_cast<int64_t>(index % batch_);
  if (place == 0) {
    KILN_ASSIGN_OR_RETURN(last_.inputs, batches_.Get(index / batch_));
    KILN_ASSIGN_OR_RETURN(last_.outputs, WithContext(session_.Run(last_.inputs), Printable(file_)));
  }
  if (batch_ == 1) return last_;
  return Sample{PartOfEach(last_.inputs, info_.inputs, place), PartOfEach(last_.outputs, info_.outputs, place)};
}

}  // namespace kiln::cli
