#include "kiln/runtime/program.h"

#include "boundary.h"
#include "kiln/base/file.h"
#include "kiln/base/text.h"

using kiln::NetInfo;
using kiln::Program;
using kiln::Status;
using kiln::StatusOr;
using kiln::capi::Call;
using kiln::capi::Create;
using kiln::capi::NotNull;
using kiln::capi::View;

struct kiln_program {
  Program program;
  std::string info_json = kiln::ToJson(program.info());
};

struct kiln_session {
  kiln::Session session;
  // Kept from run to run, so that only the first allocates.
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

kiln_dtype ToC(kiln::DType dtype) {
  switch (dtype) {
    case kiln::DType::kUInt8:
      return KILN_UINT8;
    case kiln::DType::kInt8:
      return KILN_INT8;
    case kiln::DType::kBool:
      return KILN_BOOL;
    case kiln::DType::kInt16:
      return KILN_INT16;
    case kiln::DType::kInt32:
      return KILN_INT32;
    case kiln::DType::kInt64:
      return KILN_INT64;
    case kiln::DType::kFloat32:
      break;
  }
  return KILN_FLOAT32;
}

kiln_error* GetTensor(const kiln_program* program, std::vector<kiln::TensorInfo> NetInfo::* list, size_t index,
                      kiln_tensor_info* info) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(program, "program"));
    KILN_RETURN_IF_ERROR(NotNull(info, "info"));
    if (info->struct_size < sizeof(kiln_tensor_info))
      return kiln::BadUsage("set info->struct_size to sizeof(kiln_tensor_info)");
    const std::vector<kiln::TensorInfo>& tensors = program->program.info().*list;
    if (index >= tensors.size()) return kiln::BadUsage("index %d is not below the count, %d", index, tensors.size());
    const kiln::TensorType& type = tensors[index].type;
    *info = {info->struct_size, tensors[index].name.c_str(),           type.shape.data(),
             type.shape.size(), static_cast<size_t>(type.byte_size()), ToC(type.dtype)};
    return kiln::OkStatus();
  });
}

template <class Buffer, class Span>
Status Unwrap(const Buffer* buffers, size_t count, std::vector<Span>& spans) {
  if (count > 0) KILN_RETURN_IF_ERROR(NotNull(buffers, "inputs or outputs"));
  spans.clear();
  for (const Buffer& buffer : std::span(buffers, count)) {
    if (buffer.size > 0) KILN_RETURN_IF_ERROR(NotNull(buffer.data, "data"));
    spans.emplace_back(static_cast<Span::pointer>(buffer.data), buffer.size);
  }
  return kiln::OkStatus();
}

}  // namespace

kiln_error* kiln_program_load_file(const char* path, kiln_program** out_program) {
  return Create(out_program, [&]() -> StatusOr<Program> {
    KILN_RETURN_IF_ERROR(NotNull(path, "path"));
    KILN_ASSIGN_OR_RETURN(const kiln::Bytes file, kiln::ReadFile(path));
    return kiln::WithContext(Program::Load(file), kiln::Printable(path));
  });
}

kiln_error* kiln_program_load_memory(const void* data, size_t size, kiln_program** out_program) {
  return Create(out_program, [&]() -> StatusOr<Program> {
    KILN_RETURN_IF_ERROR(NotNull(data, "data"));
    return Program::Load(View(data, size));
  });
}

size_t kiln_program_get_input_count(const kiln_program* program) {
  return program != nullptr ? program->program.info().inputs.size() : 0;
}

size_t kiln_program_get_output_count(const kiln_program* program) {
  return program != nullptr ? program->program.info().outputs.size() : 0;
}

kiln_error* kiln_program_get_input(const kiln_program* program, size_t index, kiln_tensor_info* info) {
  return GetTensor(program, &NetInfo::inputs, index, info);
}

kiln_error* kiln_program_get_output(const kiln_program* program, size_t index, kiln_tensor_info* info) {
  return GetTensor(program, &NetInfo::outputs, index, info);
}

const char* kiln_program_get_info_json(const kiln_program* program) {
  return program != nullptr ? program->info_json.c_str() : nullptr;
}

void kiln_program_destroy(kiln_program* program) { delete program; }

kiln_error* kiln_session_create(const kiln_program* program, kiln_session** out_session) {
  return Create(out_session, [&]() -> StatusOr<kiln::Session> {
    KILN_RETURN_IF_ERROR(NotNull(program, "program"));
    return program->program.CreateSession();
  });
}

kiln_error* kiln_session_run(kiln_session* session, const kiln_input* inputs, size_t input_count,
                             const kiln_output* outputs, size_t output_count) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(session, "session"));
    KILN_RETURN_IF_ERROR(Unwrap(inputs, input_count, session->inputs));
    KILN_RETURN_IF_ERROR(Unwrap(outputs, output_count, session->outputs));
    return session->session.Run(session->inputs, session->outputs);
  });
}

void kiln_session_destroy(kiln_session* session) { delete session; }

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
