#include "kiln/runtime/program.h"

#include <algorithm>

#include <absl/strings/str_join.h>

#include "kiln/base/file.h"
#include "kiln/base/text.h"
#include "kiln/runtime/executor.h"
#include "runtime/passed_state.h"

namespace kiln {
namespace {

const ProgramLoader* FindLoader(ByteView file) {
  const auto& loaders = Registry<ProgramLoader>();
  const auto found =
      std::ranges::find_if(loaders, [&](const ProgramLoader& loader) { return loader.recognizes(file); });
  return found != loaders.end() ? &*found : nullptr;
}

template <class Buffer>
Status CheckSizes(std::string_view role, const std::vector<TensorInfo>& tensors, std::span<const Buffer> buffers) {
  if (buffers.size() != tensors.size()) {
    return BadUsage("the network has %d %ss, but %d were given", tensors.size(), role, buffers.size());
  }
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (std::ssize(buffers[i]) == tensors[i].type.byte_size()) continue;
    return BadUsage("%s %s is %s, which takes %d bytes, not %d", role, Quoted(tensors[i].name),
                    ToString(tensors[i].type), tensors[i].type.byte_size(), buffers[i].size());
  }
  return OkStatus();
}

// Makes `all` the given inputs, with defaults for those that are empty or left off the end, and checks every buffer.
Status CompleteAndCheck(const NetInfo& info, std::span<const ByteView> inputs,
                        std::span<const std::span<uint8_t>> outputs, std::vector<ByteView>& all) {
  all.assign(inputs.begin(), inputs.end());
  for (size_t i = 0; i <= all.size() && i < info.inputs.size(); ++i) {
    const std::optional<Tensor>& fallback = info.inputs[i].default_value;
    if (!fallback) continue;
    if (i == all.size()) all.emplace_back();
    if (all[i].empty()) all[i] = fallback->bytes();
  }
  KILN_RETURN_IF_ERROR(CheckSizes<ByteView>("input", info.inputs, all));
  return CheckSizes("output", info.outputs, outputs);
}

Status CheckStateSize(const NetInfo& info, ByteView saved) {
  if (std::ssize(saved) == info.state_bytes()) return OkStatus();
  return BadUsage("the network's state takes %d bytes, not %d", info.state_bytes(), saved.size());
}

}  // namespace

bool Program::Recognizes(ByteView file) { return FindLoader(file) != nullptr; }

StatusOr<Program> Program::Load(ByteView file, const LoadOptions& options) {
  return Guarded([&]() -> StatusOr<Program> {
    const ProgramLoader* loader = FindLoader(file);
    if (loader == nullptr) return Invalid("this is not a compiled network; compile the model first");
    KILN_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, loader->load(file, options));
    if (backend->info().passes_state) {
      KILN_ASSIGN_OR_RETURN(backend, CarryingState(std::move(backend)));
    }
    return Program(std::move(backend));
  });
}

StatusOr<Program> Program::LoadFile(const std::string& path, const LoadOptions& options) {
  return Guarded([&]() -> StatusOr<Program> {
    KILN_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
    LoadOptions in_place = options;
    in_place.owner = file.owner;
    StatusOr<Program> program = Load(file.bytes, in_place);
    if (!program.ok()) return WithContext(program.status(), Printable(path));
    return program;
  });
}

StatusOr<Session> Program::CreateSession() const {
  return Guarded([&]() -> StatusOr<Session> {
    KILN_ASSIGN_OR_RETURN(std::unique_ptr<Session::Backend> running, backend_->CreateSession());
    Session session(std::shared_ptr<const NetInfo>(backend_, &info()), std::move(running));
    session.inputs_.reserve(info().inputs.size());
    session.state_ = session.backend_->State();
    if (session.state_.size() != info().state.size()) return Invalid("the file describes state that it does not keep");
    session.ResetState();
    return session;
  });
}

StatusOr<Program> Program::Backend::Specialize(std::span<const Dimension> /*dimensions*/) const {
  return Unsupported("only a .kiln file can have several sizes");
}

StatusOr<Program> Program::Specialize(std::span<const int64_t> sizes) const {
  return Guarded([&]() -> StatusOr<Program> {
    std::vector<Dimension> dimensions = info().dimensions;
    if (sizes.size() != dimensions.size())
      return BadUsage("the network has %d dimensions that vary, but %d sizes were given", dimensions.size(),
                      sizes.size());
    for (auto size = sizes.begin(); Dimension & dimension : dimensions) {
      dimension.size = *size++;
      if (dimension.sizes.empty() ? dimension.size >= 0 : std::ranges::count(dimension.sizes, dimension.size) > 0)
        continue;
      return BadUsage("the file has no plan for %s; its sizes are %s", DescribeSizes({&dimension, 1}),
                      dimension.sizes.empty() ? "0 and up" : absl::StrJoin(dimension.sizes, ", "));
    }
    return dimensions.empty() ? *this : backend_->Specialize(dimensions);
  });
}

StatusOr<Program> Program::SpecializeFor(std::span<const Shape> inputs) const {
  return Guarded([&]() -> StatusOr<Program> {
    std::vector<int64_t> sizes;
    for (const Dimension& dimension : info().dimensions) {
      std::optional<int64_t> size;
      for (const auto& [input, axis] : dimension.axes) {
        if (input >= inputs.size() || inputs[input].size() != info().inputs[input].type.shape.size()) continue;
        if (size && size != inputs[input][axis]) {
          return BadUsage("input %s has %s=%d, but an earlier input has %d", Quoted(info().inputs[input].name),
                          Printable(dimension.name), inputs[input][axis], *size);
        }
        size = inputs[input][axis];
      }
      sizes.push_back(size.value_or(dimension.size));
    }
    return Specialize(sizes);
  });
}

Status Session::Run(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs) {
  return Guarded([&]() -> Status {
    KILN_RETURN_IF_ERROR(CompleteAndCheck(*info_, inputs, outputs, inputs_));
    return backend_->Run(inputs_, outputs);
  });
}

Status Session::Backend::Profile(std::span<const ByteView>, std::span<const std::span<uint8_t>>,
                                 std::span<std::chrono::nanoseconds>) {
  return Unsupported("only the steps of a .kiln file can be timed");
}

Status Session::Profile(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
                        std::span<std::chrono::nanoseconds> step_times) {
  return Guarded([&]() -> Status {
    KILN_RETURN_IF_ERROR(CompleteAndCheck(*info_, inputs, outputs, inputs_));
    if (step_times.size() != info_->steps.size()) {
      return BadUsage("the network has %d steps, but there is room for %d times", info_->steps.size(),
                      step_times.size());
    }
    return backend_->Profile(inputs_, outputs, step_times);
  });
}

void Session::ResetState() {
  for (size_t i = 0; i < state_.size(); ++i) info_->state[i].Reset(state_[i]);
}

Status Session::SaveState(std::span<uint8_t> saved) const {
  return Guarded([&]() -> Status {
    KILN_RETURN_IF_ERROR(CheckStateSize(*info_, saved));
    uint8_t* next = saved.data();
    for (const std::span<uint8_t> tensor : state_) next = std::copy_n(tensor.data(), tensor.size(), next);
    return OkStatus();
  });
}

Status Session::RestoreState(ByteView saved) {
  return Guarded([&]() -> Status {
    KILN_RETURN_IF_ERROR(CheckStateSize(*info_, saved));
    ByteReader reader(saved);
    for (const std::span<uint8_t> tensor : state_)
      std::copy_n(reader.Take(tensor.size()).data(), tensor.size(), tensor.data());
    return OkStatus();
  });
}

Status Session::SetThreadPool(std::shared_ptr<ThreadPool> pool) {
  return Guarded([&]() -> Status {
    if (pool != nullptr && (pool->size() < 1 || pool->size() > ThreadPool::kMaxThreads)) {
      return BadUsage("a pool must have from 1 to %d threads, not %d", ThreadPool::kMaxThreads, pool->size());
    }
    backend_->SetThreadPool(pool.get());
    pool_ = std::move(pool);
    return OkStatus();
  });
}

StatusOr<std::vector<Tensor>> Session::Run(std::span<const Tensor> inputs, const StepObserver& observer) {
  return Guarded([&]() -> StatusOr<std::vector<Tensor>> {
    for (size_t i = 0; i < std::min(inputs.size(), info_->inputs.size()); ++i) {
      const TensorInfo& input = info_->inputs[i];
      if (inputs[i].dtype() == input.type.dtype && inputs[i].shape() == input.type.shape) continue;
      return BadUsage("input %s takes %s, not %s", Quoted(input.name), ToString(input.type),
                      ToString(inputs[i].type()));
    }
    std::vector<ByteView> input_bytes(inputs.size());
    std::ranges::transform(inputs, input_bytes.begin(), &Tensor::bytes);
    std::vector<Tensor> outputs;
    std::vector<std::span<uint8_t>> output_bytes;
    for (const TensorInfo& output : info_->outputs)
      output_bytes.push_back(outputs.emplace_back(output.type).mutable_bytes());
    KILN_RETURN_IF_ERROR(CompleteAndCheck(*info_, input_bytes, output_bytes, inputs_));
    KILN_RETURN_IF_ERROR(observer ? backend_->Trace(inputs_, output_bytes, observer)
                                  : backend_->Run(inputs_, output_bytes));
    return outputs;
  });
}

}  // namespace kiln
