#include "runtime/passed_state.h"

#include <algorithm>

namespace kiln {
namespace {

class CarryingSession final : public Session::Backend {
 public:
  using Inputs = std::span<const ByteView>;
  using Outputs = std::span<const std::span<uint8_t>>;

  CarryingSession(std::unique_ptr<Session::Backend> file, const NetInfo& info)
      : file_(std::move(file)),
        current_(info.state_bytes()),
        next_(info.state_bytes()),
        inputs_(info.inputs.size()),
        outputs_(info.outputs.size()) {
    size_t offset = 0;
    for (const StateInfo& tensor : info.state) {
      inputs_.emplace_back(state_.emplace_back(current_.data() + offset, tensor.type.byte_size()));
      offset += outputs_.emplace_back(next_.data() + offset, tensor.type.byte_size()).size();
    }
  }

  Status Run(Inputs inputs, Outputs outputs) override {
    Bind(inputs, outputs);
    return CarryIfOk(file_->Run(inputs_, outputs_));
  }
  Status Profile(Inputs inputs, Outputs outputs, std::span<std::chrono::nanoseconds> step_times) override {
    Bind(inputs, outputs);
    return CarryIfOk(file_->Profile(inputs_, outputs_, step_times));
  }
  Status Trace(Inputs inputs, Outputs outputs, const StepObserver& observer) override {
    Bind(inputs, outputs);
    return CarryIfOk(file_->Trace(inputs_, outputs_, observer));
  }
  void SetThreadPool(ThreadPool* pool) override { file_->SetThreadPool(pool); }
  std::vector<std::span<uint8_t>> State() override { return state_; }

 private:
  void Bind(Inputs inputs, Outputs outputs) {
    std::ranges::copy(inputs, inputs_.begin());
    std::ranges::copy(outputs, outputs_.begin());
  }

  Status CarryIfOk(Status status) {
    if (status.ok()) std::copy_n(next_.data(), next_.size(), current_.data());
    return status;
  }

  std::unique_ptr<Session::Backend> file_;
  Bytes current_, next_;
  std::vector<ByteView> inputs_;
  std::vector<std::span<uint8_t>> outputs_, state_;
};

class CarryingProgram final : public Program::Backend {
 public:
  explicit CarryingProgram(std::unique_ptr<Program::Backend> file)
      : file_(std::move(file)), info_(WithoutPassedState(file_->info())) {}

  const NetInfo& info() const override { return info_; }
  StatusOr<std::unique_ptr<Session::Backend>> CreateSession() const override {
    KILN_ASSIGN_OR_RETURN(std::unique_ptr<Session::Backend> session, file_->CreateSession());
    return std::make_unique<CarryingSession>(std::move(session), info_);
  }

 private:
  std::unique_ptr<Program::Backend> file_;
  NetInfo info_;
};

}  // namespace

StatusOr<std::unique_ptr<Program::Backend>> CarryingState(std::unique_ptr<Program::Backend> file) {
  const NetInfo& info = file->info();
  const auto ends_with_state = [&](std::span<const TensorInfo> tensors) {
    return tensors.size() >= info.state.size() &&
           std::ranges::equal(tensors.last(info.state.size()), info.state, {}, &TensorInfo::type, &StateInfo::type);
  };
  if (!ends_with_state(info.inputs) || !ends_with_state(info.outputs))
    return Invalid("this file is damaged: its last inputs and outputs are not the state that it describes");
  return std::make_unique<CarryingProgram>(std::move(file));
}

}  // namespace kiln
