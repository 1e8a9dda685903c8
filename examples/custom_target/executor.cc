// The runtime's side. A real one would hand each command to the device's driver; this one simulates it.
#include <cmath>

#include <kiln/base/registry.h>
#include <kiln/runtime/executor.h>

#include "ember.h"

namespace ember {
namespace {

using kiln::StatusOr;
using kiln::Step;
using kiln::StepBuffers;
using kiln::StepFunction;

// Steps come from a file, so nothing runs until its buffers are known to have the sizes that the command implies.
bool HasFloats(const Step& step, const std::vector<uint64_t>& inputs, uint64_t output) {
  const auto count = [](const kiln::Buffer& buffer) { return static_cast<uint64_t>(buffer.bytes) / sizeof(float); };
  return std::ranges::equal(step.inputs, inputs, {}, count) && count(step.outputs[0]) == output;
}

const float* Operand(const StepBuffers& buffers, size_t index) {
  return reinterpret_cast<const float*>(buffers.inputs[index]);
}
float* Result(const StepBuffers& buffers) { return reinterpret_cast<float*>(buffers.outputs[0]); }

StatusOr<StepFunction> PrepareDense(const Step& step) {
  const auto command = kiln::ByteReader(step.arguments).Read<DenseCommand>();
  if (!HasFloats(step, {command.depth, uint64_t{command.depth} * command.outputs, command.outputs}, command.outputs)) {
    return kiln::Invalid("a dense command does not fit its buffers");
  }
  return [command, has_tanh = step.kernel == "dense_tanh"](const StepBuffers& buffers) {
    const float* weights = Operand(buffers, 1);
    for (uint32_t output = 0; output < command.outputs; ++output) {
      float sum = Operand(buffers, 2)[output];
      for (uint32_t i = 0; i < command.depth; ++i) sum += Operand(buffers, 0)[i] * *weights++;
      sum = std::min(std::max(sum, command.min), command.max);
      Result(buffers)[output] = has_tanh ? std::tanh(sum) : sum;
    }
    return kiln::OkStatus();
  };
}

StatusOr<StepFunction> PreparePeak(const Step& step) {
  const auto command = kiln::ByteReader(step.arguments).Read<PeakCommand>();
  if (!HasFloats(step, {uint64_t{command.rows} * command.length}, command.rows)) {
    return kiln::Invalid("a peak command does not fit its buffers");
  }
  return [command](const StepBuffers& buffers) {
    const float* values = Operand(buffers, 0);
    for (uint32_t row = 0; row < command.rows; ++row) {
      float peak = -std::numeric_limits<float>::infinity();
      for (uint32_t i = 0; i < command.length; ++i) peak = std::fmax(peak, *values++);
      Result(buffers)[row] = peak;
    }
    return kiln::OkStatus();
  };
}

StatusOr<StepFunction> PrepareDma(const Step& step) {
  const int64_t bytes = step.outputs[0].bytes;
  if (step.inputs.size() != 1 || step.inputs[0].bytes != bytes) return kiln::Invalid("a copy does not fit its buffers");
  return [bytes](const StepBuffers& buffers) {
    std::memmove(buffers.outputs[0], buffers.inputs[0], bytes);
    return kiln::OkStatus();
  };
}

// What one session has of the device: its memory. A real one would map that here, and unmap it in its destructor.
class Sram final : public kiln::DeviceSession {
 public:
  uint8_t* Memory(std::string_view space) override { return space == kMemory ? bytes_.data() : nullptr; }

 private:
  kiln::Bytes bytes_ = kiln::Bytes(kMemoryBytes);
};

// It lives as long as the program, so a real one would hold the driver's handle.
class Driver final : public kiln::OpenDevice {
 public:
  StatusOr<StepFunction> Prepare(const Step& step, std::span<const kiln::ByteView> /*constants*/) override {
    if (step.outputs.size() != 1) return kiln::Invalid("a command has one result");
    if (step.kernel == "dense" || step.kernel == "dense_tanh") return PrepareDense(step);
    if (step.kernel == "peak") return PreparePeak(step);
    if (step.kernel == "dma") return PrepareDma(step);
    return kiln::Unsupported("Ember has no such command; the file may be from a newer toolchain");
  }

  StatusOr<std::unique_ptr<kiln::DeviceSession>> CreateSession(
      std::span<const kiln::MemoryUse> memories) const override {
    for (const kiln::MemoryUse& memory : memories) {
      if (memory.space == kMemory && memory.bytes > kMemoryBytes)
        return kiln::TooLarge("Ember has too little memory for this file");
    }
    return std::make_unique<Sram>();
  }
};

KILN_REGISTER(kiln::Executor{
    .device = kDevice, .target = kTarget, .open = [](const kiln::LoadOptions&) { return std::make_unique<Driver>(); }});

}  // namespace
}  // namespace ember
