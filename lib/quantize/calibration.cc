#include "quantize/calibration.h"

#include <algorithm>
#include <map>

#include "quantize/parallel.h"

namespace kiln {
namespace {

constexpr size_t kMaxKeptSamples = 128;
constexpr size_t kMaxKeptBytes = size_t{256} << 20;

// FNV-1a, which unlike std::hash is the same in every build. Equal calls of a sequence meet different states, so there
// the time counts too.
uint64_t Fingerprint(Tensors sample, std::optional<uint64_t> time) {
  uint64_t hash = 0xCBF29CE484222325;
  const auto add = [&](ByteView bytes) {
    for (const uint8_t byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  };
  if (time) add(ToBytes(*time));
  for (const Tensor& tensor : sample) add(tensor.bytes());
  return hash;
}

size_t ByteSize(Tensors sample) {
  size_t bytes = 0;
  for (const Tensor& tensor : sample) bytes += tensor.bytes().size();
  return bytes;
}

StatusOr<std::vector<std::vector<Tensor>>> ReadAll(const SampleSource& source, std::span<const size_t> indices,
                                                   size_t threads) {
  std::vector<std::vector<Tensor>> samples(indices.size());
  KILN_RETURN_IF_ERROR(ParallelFor(indices.size(), source.concurrent ? threads : 1, [&](size_t i) -> Status {
    KILN_ASSIGN_OR_RETURN(samples[i], source.read(indices[i]));
    return OkStatus();
  }));
  return samples;
}

StatusOr<std::vector<Tensor>> RunSample(const Calibration& calibration, const GraphRunner& run,
                                        std::vector<Tensor> sample, bool continues) {
  if (calibration.adapt) {
    KILN_ASSIGN_OR_RETURN(sample, calibration.adapt(std::move(sample)));
  }
  return run(sample, continues);
}

// The calls of a sequence depend on each other, so this uses one thread.
Status StreamSequence(const Calibration& calibration, size_t count, const GraphRunner& run, size_t tasks,
                      const std::function<Status(size_t, size_t, Tensors)>& visit) {
  std::map<size_t, size_t> positions;  // By time.
  for (size_t position = 0; position < count; ++position)
    positions[calibration.samples->number(calibration.held_out + position) - 1] = position;
  for (size_t time = 0, done = 0; const auto& [wanted, position] : positions) {
    std::vector<Tensor> results;
    for (; time <= wanted; ++time) {
      KILN_ASSIGN_OR_RETURN(std::vector<Tensor> call, calibration.samples->ReadCall(time));
      KILN_ASSIGN_OR_RETURN(results, RunSample(calibration, run, std::move(call), time > 0));
    }
    for (size_t task = 0; task < tasks; ++task) KILN_RETURN_IF_ERROR(visit(task, position, results));
    if (calibration.on_progress) calibration.on_progress(static_cast<double>(++done) / static_cast<double>(count));
  }
  return OkStatus();
}

}  // namespace

StatusOr<Samples> Samples::Load(SampleSource source, size_t threads) {
  if (source.count == 0) return Invalid("calibration needs at least one sample");
  std::map<uint64_t, size_t> first_with;  // By fingerprint.
  std::map<uint64_t, std::vector<Tensor>> lowest;
  for (size_t next = 0; next < source.count;) {
    std::vector<size_t> indices;
    for (size_t i = next; i < std::min(next + 4 * threads, source.count); ++i) indices.push_back(i);
    KILN_ASSIGN_OR_RETURN(std::vector<std::vector<Tensor>> batch, ReadAll(source, indices, threads));
    for (std::vector<Tensor>& sample : batch) {
      const size_t room = std::min(kMaxKeptSamples, kMaxKeptBytes / (ByteSize(sample) + 1));
      const uint64_t fingerprint = Fingerprint(sample, source.is_sequence ? std::optional(next) : std::nullopt);
      first_with.emplace(fingerprint, next++);
      lowest.emplace(fingerprint, std::move(sample));
      if (lowest.size() > room) lowest.erase(std::prev(lowest.end()));
    }
  }

  Samples samples;
  samples.source_ = std::move(source);
  for (const auto& [fingerprint, index] : first_with) samples.order_.push_back(index);
  for (auto& [fingerprint, sample] : lowest) samples.kept_.push_back(std::move(sample));
  return samples;
}

void Samples::Prepend(std::vector<Tensor> variation) {
  order_.insert(order_.begin(), order_.front());
  kept_.insert(kept_.begin(), std::move(variation));
}

StatusOr<std::vector<std::vector<Tensor>>> Samples::Read(size_t first, size_t count, size_t threads) const {
  if (first + count > kept_.size()) return ReadAll(source_, std::span(order_).subspan(first, count), threads);
  return std::vector(&kept_[first], &kept_[first] + count);
}

Calibration Calibration::Step(double begin, double end) const {
  Calibration step = *this;
  if (on_progress) step.on_progress = [=, whole = on_progress](double done) { whole(begin + done * (end - begin)); };
  return step;
}

Calibration Calibration::WithHeldOut() const {
  Calibration all = *this;
  all.held_out = 0;
  return all;
}

StatusOr<GraphRunner> RunnerOf(const Graph& graph, const Calibration& calibration) {
  Graph copy = graph.Clone();
  for (Node* node : copy.order()) node->device.clear();
  return calibration.make_runner(std::move(copy));
}

StatusOr<GraphRunner> Probe(const Graph& graph, std::span<const Value* const> values, const Calibration& calibration) {
  Graph probed = graph.Clone();
  for (Node* node : probed.order()) node->device.clear();
  while (!probed.outputs().empty()) probed.EraseOutput(*probed.outputs().back());  // So a run stops at the last value.
  for (const Value* value : values) {
    StatusOr<Value*> real = probed.Twin(value);
    if (value->type().dtype != DType::kFloat32) real = probed.Add(Convert{}, {real});
    KILN_RETURN_IF_ERROR(probed.AddOutput(value->producer().name, real));
  }
  probed.EraseDeadNodes();
  return calibration.make_runner(std::move(probed));
}

Status Stream(const Calibration& calibration, size_t count, const GraphRunner& run, size_t tasks,
              const std::function<Status(size_t task, size_t position, Tensors results)>& visit) {
  if (count > 0 && calibration.samples->is_sequence()) return StreamSequence(calibration, count, run, tasks, visit);
  const size_t threads = calibration.threads;
  for (size_t first = 0; first < count; first += threads) {
    KILN_ASSIGN_OR_RETURN(
        std::vector<std::vector<Tensor>> batch,
        calibration.samples->Read(calibration.held_out + first, std::min(threads, count - first), threads));
    KILN_RETURN_IF_ERROR(ParallelFor(batch.size(), threads, [&](size_t i) -> Status {
      KILN_ASSIGN_OR_RETURN(batch[i], RunSample(calibration, run, std::move(batch[i]), false));
      return OkStatus();
    }));
    KILN_RETURN_IF_ERROR(ParallelFor(tasks, threads, [&](size_t task) -> Status {
      for (size_t i = 0; i < batch.size(); ++i) KILN_RETURN_IF_ERROR(visit(task, first + i, batch[i]));
      return OkStatus();
    }));
    if (calibration.on_progress)
      calibration.on_progress(static_cast<double>(first + batch.size()) / static_cast<double>(count));
  }
  return OkStatus();
}

}  // namespace kiln
