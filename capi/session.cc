#include <algorithm>
#include <chrono>

#include "boundary.h"
#include "tensors.h"

using kiln::Status;
using kiln::StatusOr;
using kiln::capi::Call;
using kiln::capi::Create;
using kiln::capi::NotNull;

struct kiln_session {
  kiln::Session session;
  // Room for each input and output, so that no run allocates.
  std::vector<kiln::ByteView> inputs;
  std::vector<std::span<uint8_t>> outputs;
};

struct kiln_thread_pool {
  std::shared_ptr<kiln::ThreadPool> pool;
};

namespace {

class CallersPool final : public kiln::ThreadPool {
 public:
  CallersPool(int threads, kiln_parallel_for parallel_for, void* user_data)
      : threads_(threads), parallel_for_(parallel_for), user_data_(user_data) {}

  int size() const override { return threads_; }
  void Run(int count, Task task, void* context) override {
    std::pair call(task, context);
    const kiln_task forward = [](void* data, size_t index) {
      const auto& [inner, inner_context] = *static_cast<decltype(call)*>(data);
      inner(inner_context, static_cast<int>(index));
    };
    parallel_for_(user_data_, count, forward, &call);
  }

 private:
  int threads_;
  kiln_parallel_for parallel_for_;
  void* user_data_;
};

StatusOr<int> ThreadCount(size_t threads) {
  if (threads >= 1 && threads <= kiln::ThreadPool::kMaxThreads) return static_cast<int>(threads);
  return kiln::BadUsage("argument `threads` must be from 1 to %d, not %d", kiln::ThreadPool::kMaxThreads, threads);
}

Status Bind(kiln_session* session, const kiln_input* inputs, size_t input_count, const kiln_output* outputs,
            size_t output_count) {
  KILN_RETURN_IF_ERROR(NotNull(session, "session"));
  KILN_RETURN_IF_ERROR(kiln::capi::Unwrap(inputs, input_count, "inputs", session->inputs));
  return kiln::capi::Unwrap(outputs, output_count, "outputs", session->outputs);
}

}  // namespace

kiln_error* kiln_session_create(const kiln_program* program, kiln_session** out_session) {
  return Create(out_session, [&]() -> StatusOr<kiln_session> {
    KILN_RETURN_IF_ERROR(NotNull(program, "program"));
    KILN_ASSIGN_OR_RETURN(kiln::Session session, program->program.CreateSession());
    kiln_session handle{std::move(session)};
    handle.inputs.reserve(program->program.info().inputs.size());
    handle.outputs.reserve(program->program.info().outputs.size());
    return handle;
  });
}

kiln_error* kiln_session_run(kiln_session* session, const kiln_input* inputs, size_t input_count,
                             const kiln_output* outputs, size_t output_count) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(Bind(session, inputs, input_count, outputs, output_count));
    return session->session.Run(session->inputs, session->outputs);
  });
}

kiln_error* kiln_session_profile(kiln_session* session, const kiln_input* inputs, size_t input_count,
                                 const kiln_output* outputs, size_t output_count, double* step_seconds,
                                 size_t step_count) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(Bind(session, inputs, input_count, outputs, output_count));
    if (step_count > 0) KILN_RETURN_IF_ERROR(NotNull(step_seconds, "step_seconds"));
    std::vector<std::chrono::nanoseconds> times(step_count);
    KILN_RETURN_IF_ERROR(session->session.Profile(session->inputs, session->outputs, times));
    std::ranges::transform(times, step_seconds, [](std::chrono::duration<double> time) { return time.count(); });
    return kiln::OkStatus();
  });
}

void kiln_session_destroy(kiln_session* session) { delete session; }

kiln_error* kiln_session_reset_state(kiln_session* session) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(session, "session"));
    session->session.ResetState();
    return kiln::OkStatus();
  });
}

kiln_error* kiln_session_save_state(const kiln_session* session, void* data, size_t size) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(session, "session"));
    if (size > 0) KILN_RETURN_IF_ERROR(NotNull(data, "data"));
    return session->session.SaveState({static_cast<uint8_t*>(data), size});
  });
}

kiln_error* kiln_session_restore_state(kiln_session* session, const void* data, size_t size) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(session, "session"));
    if (size > 0) KILN_RETURN_IF_ERROR(NotNull(data, "data"));
    return session->session.RestoreState({static_cast<const uint8_t*>(data), size});
  });
}

kiln_error* kiln_thread_pool_create(size_t threads, kiln_thread_pool** out_pool) {
  return Create(out_pool, [&]() -> StatusOr<std::shared_ptr<kiln::ThreadPool>> {
    KILN_ASSIGN_OR_RETURN(const int count, ThreadCount(threads));
    return kiln::ThreadPool::Create(count);
  });
}

kiln_error* kiln_thread_pool_wrap(size_t threads, kiln_parallel_for parallel_for, void* user_data,
                                  kiln_thread_pool** out_pool) {
  return Create(out_pool, [&]() -> StatusOr<std::shared_ptr<kiln::ThreadPool>> {
    KILN_ASSIGN_OR_RETURN(const int count, ThreadCount(threads));
    if (parallel_for == nullptr) return NotNull(nullptr, "parallel_for");
    return std::make_shared<CallersPool>(count, parallel_for, user_data);
  });
}

void kiln_thread_pool_destroy(kiln_thread_pool* pool) { delete pool; }

kiln_error* kiln_session_set_thread_pool(kiln_session* session, const kiln_thread_pool* pool) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(session, "session"));
    return session->session.SetThreadPool(pool != nullptr ? pool->pool : nullptr);
  });
}
