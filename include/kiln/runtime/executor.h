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

/// What one session keeps on a device between runs, such as a queue or memory. It is destroyed with the session.
class DeviceSession {
 public:
  virtual ~DeviceSession() = default;
  /// The address of a memory space, which the host can reach and is aligned to 8. With null, the session allocates it.
  virtual uint8_t* Memory(std::string_view /*space*/) { return nullptr; }
};

/// The addresses of a Step's buffers in one session.
struct StepBuffers {
  std::span<const uint8_t* const> inputs;
  std::span<uint8_t* const> outputs;
  uint8_t* scratch;
  /// Null, or threads that the step may use, with further scratch memory for all but one of them.
  ThreadPool* pool;
  std::span<uint8_t* const> more_scratch;
  /// What the step's device gave for this session, to be cast back to its own type. It may be null.
  DeviceSession* session;
};

/// Several sessions may call the same function at once.
using StepFunction = std::function<Status(const StepBuffers&)>;

/// A device that has been opened for one program. It outlives the program's step functions and sessions.
class OpenDevice {
 public:
  virtual ~OpenDevice() = default;
  /// Called once for each step, on loading. The buffers are known to lie inside their memories and to be aligned to 8.
  /// The rest comes from a file, so this must check that the arguments keep within the buffers.
  /// `constants` has the bytes of each input that is a constant, and is empty for the others. They outlive the
  /// function.
  virtual StatusOr<StepFunction> Prepare(const Step& step, std::span<const ByteView> constants) = 0;
  /// `memories` gives the size of each memory space. Several threads may call it at once.
  virtual StatusOr<std::unique_ptr<DeviceSession>> CreateSession(std::span<const MemoryUse> /*memories*/) const {
    return nullptr;
  }
};

/// Runs the steps of a .kiln file that belong to one device. It has either `prepare` or `open`.
struct Executor {
  std::string_view device;
  /// OpenDevice::Prepare, for a stateless device.
  std::function<StatusOr<StepFunction>(const Step&, const LoadOptions&)> prepare;
  /// The target that the device belongs to. Without one, it serves any device of its name that has no executor.
  std::string_view target;
  /// Called on every load, even one only to describe the file, so touch hardware that may be absent in CreateSession.
  std::function<StatusOr<std::unique_ptr<OpenDevice>>(const LoadOptions&)> open;
};

/// Reads a file format.
struct ProgramLoader {
  std::function<bool(ByteView)> recognizes;
  std::function<StatusOr<std::unique_ptr<Program::Backend>>(ByteView, const LoadOptions&)> load;
};

}  // namespace kiln
