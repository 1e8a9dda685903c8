// The two ways to extend the runtime. Register either with KILN_REGISTER.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "kiln/base/plan.h"
#include "kiln/base/registry.h"
#include "kiln/runtime/program.h"

namespace kiln {

/// The addresses of a Step's buffers in one session.
struct StepBuffers {
  std::span<const uint8_t* const> inputs;
  std::span<uint8_t* const> outputs;
  uint8_t* scratch;
  /// Null, or threads that the step may use, with further scratch memory for all but one of them.
  ThreadPool* pool;
  std::span<uint8_t* const> more_scratch;
};

/// Many sessions may call one at once.
using StepFunction = std::function<Status(const StepBuffers&)>;

/// Runs the steps of a .kiln file that belong to one device.
struct Executor {
  std::string_view device;
  /// Called once for each step, on loading. The buffers are known to lie inside their memories and to be aligned to 8.
  /// The rest comes from a file, so this must check that the arguments keep within the buffers.
  std::function<StatusOr<StepFunction>(const Step&, const LoadOptions&)> prepare;
  /// Optional. Called once before that, with all of the device's steps, which are not checked yet. It may append to
  /// `derived` what is too large to store but follows from the constants, and point steps at it with Buffer::kDerived.
  std::function<void(std::span<Step* const> steps, ByteView constants, Bytes& derived)> derive_constants;
};

/// Reads a file format.
struct ProgramLoader {
  std::function<bool(ByteView)> recognizes;
  std::function<StatusOr<std::unique_ptr<Program::Backend>>(ByteView, const LoadOptions&)> load;
};

}  // namespace kiln
