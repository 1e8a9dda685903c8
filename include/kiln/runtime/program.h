// Loading and running compiled networks. This layer knows nothing of graphs.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kiln/base/net_info.h"
#include "kiln/base/tensor.h"
#include "kiln/runtime/thread_pool.h"

namespace kiln {

struct LoadOptions {
  /// Forces one path of the CPU kernels: "avx512vnni", "avx512", "avx2", "neon" or "portable". Empty for the fastest
  /// that this processor runs.
  std::string instruction_set;
  /// If set, the file's bytes stay valid and unchanged for as long as this lives, so they may be used without a copy.
  std::shared_ptr<const void> owner;
};

/// Sees a result of a step: the step's name and op, and the values as its device holds them.
using StepObserver = std::function<void(const std::string& name, const std::string& op, const Tensor& result)>;

/// The working memory for runs of one program, and its state. One thread at a time may use it. It keeps its program
/// alive.
class Session {
 public:
  /// One format's implementation of a session.
  class Backend {
   public:
    virtual ~Backend() = default;
    /// The buffers have the right number and sizes.
    virtual Status Run(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs) = 0;
    /// A format without these two runs on one thread, and has no profile. `pool` may be null.
    virtual void SetThreadPool(ThreadPool* /*pool*/) {}
    virtual Status Profile(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
                           std::span<std::chrono::nanoseconds> step_times);
    /// By default the observer is never called.
    virtual Status Trace(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
                         const StepObserver& /*observer*/) {
      return Run(inputs, outputs);
    }
    /// The memory of each of NetInfo::state, for a format that keeps state. It is called once.
    virtual std::vector<std::span<uint8_t>> State() { return {}; }
  };

  /// Runs on the caller's buffers, which are dense and need no alignment. For a .kiln, it allocates nothing. A run
  /// that fails leaves the state as it was.
  Status Run(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs);

  /// The same with tensors, which must have the inputs' shapes and element types.
  StatusOr<std::vector<Tensor>> Run(std::span<const Tensor> inputs, const StepObserver& observer = nullptr);

  /// A run that also gives the time of each of NetInfo::steps.
  Status Profile(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
                 std::span<std::chrono::nanoseconds> step_times);

  /// Goes back to the state that a new session has.
  void ResetState();
  /// These two take a buffer of NetInfo::state_bytes. What is saved can be restored in any session of the same file.
  Status SaveState(std::span<uint8_t> saved) const;
  Status RestoreState(ByteView saved);

  /// Shares the larger steps of later runs among the pool's threads, with the same results. Each thread gets scratch
  /// memory of its own. Null goes back to the calling thread alone.
  Status SetThreadPool(std::shared_ptr<ThreadPool> pool);

 private:
  friend class Program;
  // A deleter that keeps the program alive until the backend, which refers to it, is gone, even on move assignment.
  struct Release {
    std::shared_ptr<const NetInfo> program;
    void operator()(Backend* backend) const { delete backend; }
  };

  Session(std::shared_ptr<const NetInfo> info, std::unique_ptr<Backend> backend)
      : info_(info.get()), backend_(backend.release(), Release{std::move(info)}) {}

  const NetInfo* info_;
  std::shared_ptr<ThreadPool> pool_;
  std::unique_ptr<Backend, Release> backend_;
  std::vector<ByteView> inputs_;  // The caller's, and defaults for those left out.
  std::vector<std::span<uint8_t>> state_;
};

/// A .kiln file, or any other format that has a loader, such as a kmodel. It is immutable, cheap to copy, and may be
/// used by any number of threads.
class Program {
 public:
  /// One format's loaded file.
  class Backend {
   public:
    virtual ~Backend() = default;
    virtual const NetInfo& info() const = 0;
    virtual StatusOr<std::unique_ptr<Session::Backend>> CreateSession() const = 0;
    /// Only for a format that has NetInfo::dimensions. The sizes are among those that it lists.
    virtual StatusOr<Program> Specialize(std::span<const Dimension> dimensions) const;
  };

  explicit Program(std::shared_ptr<const Backend> backend) : backend_(std::move(backend)) {}

  /// Whether the bytes start like a compiled network, as opposed to a source model.
  static bool Recognizes(ByteView file);
  /// Keeps no reference to `file`.
  static StatusOr<Program> Load(ByteView file, const LoadOptions& options = {});
  /// Errors name the file. A large one is mapped, as by MapFile.
  static StatusOr<Program> LoadFile(const std::string& path, const LoadOptions& options = {});

  const NetInfo& info() const { return backend_->info(); }
  StatusOr<Session> CreateSession() const;

  /// The same network with these sizes for NetInfo::dimensions. It shares this one's weights.
  StatusOr<Program> Specialize(std::span<const int64_t> sizes) const;
  /// The same, with the sizes that inputs of these shapes have. Trailing inputs may be left out.
  StatusOr<Program> SpecializeFor(std::span<const Shape> inputs) const;

 private:
  std::shared_ptr<const Backend> backend_;
};

}  // namespace kiln
