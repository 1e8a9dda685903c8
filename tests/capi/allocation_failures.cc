// Fails the Nth allocation for each N: every one of the runtime's, and those of tensors in the compiler.
//
//   allocation_failures DEMO_FOLDER
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <new>
#include <string>

#include <kiln.h>

#include "scale.h"

namespace {

std::atomic<int64_t> allocations_left = -1;  // Below 0, none fails.
std::atomic<bool> only_tensors = false;      // Which are the aligned allocations.

void* Allocate(size_t size, size_t alignment) {
  if ((alignment >= 64 || !only_tensors) && allocations_left-- == 0) return nullptr;
#ifdef _WIN32
  return _aligned_malloc(size + 1, alignment);
#else
  return std::aligned_alloc(alignment, (size / alignment + 1) * alignment);
#endif
}

void Free(void* data) {
#ifdef _WIN32
  _aligned_free(data);
#else
  std::free(data);
#endif
}

void* OrThrow(void* data) { return data != nullptr ? data : throw std::bad_alloc(); }

void Require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::exit(1);
}

// Returns the number of failures that it caused.
int FailEach(const char* what, int stride, const std::function<kiln_error*()>& work) {
  for (int count = 0;; ++count) {
    allocations_left = int64_t{count} * stride;
    kiln_error* error = work();
    const bool was_reached = allocations_left.exchange(-1) < 0;
    if (error != nullptr && (!was_reached || kiln_error_get_code(error) != KILN_ERROR_TOO_LARGE)) {
      Require(false, kiln_error_get_message(error));
    }
    kiln_error_destroy(error);
    if (was_reached) continue;
    std::printf("%s: %d failures\n", what, count);
    return count;
  }
}

// Each failure costs a compile up to that point, so only some are tried, and KILN_TEST_SCALE times as many.
int CompilingStride() { return static_cast<int>(37 / kiln::test::Scale()) | 1; }

// The program has one input and one output.
kiln_error* Run(const kiln_program* program, kiln_session* session) {
  static float from[1000], to[1000];
  kiln_tensor_info in = {.struct_size = sizeof(in)}, out = in;
  kiln_error* error = kiln_program_get_input(program, 0, &in);
  if (error == nullptr) error = kiln_program_get_output(program, 0, &out);
  const kiln_input input = {from, in.byte_size};
  const kiln_output output = {to, out.byte_size};
  if (error == nullptr) error = kiln_session_run(session, &input, 1, &output, 1);
  if (error == nullptr) error = kiln_session_save_state(session, to, kiln_program_get_state_size(program));
  if (error == nullptr) error = kiln_session_restore_state(session, to, kiln_program_get_state_size(program));
  return error != nullptr ? error : kiln_session_reset_state(session);
}

kiln_error* LoadAndRun(const kiln_artifact* artifact) {
  kiln_program* program = nullptr;
  kiln_session* session = nullptr;
  kiln_thread_pool* pool = nullptr;
  char* json = nullptr;
  kiln_error* error =
      kiln_program_load_memory(kiln_artifact_get_data(artifact), kiln_artifact_get_size(artifact), &program);
  if (error == nullptr) error = kiln_program_describe(program, &json);
  if (error == nullptr) error = kiln_session_create(program, &session);
  if (error == nullptr) error = kiln_thread_pool_create(3, &pool);
  if (error == nullptr) error = kiln_session_set_thread_pool(session, pool);
  if (error == nullptr) error = Run(program, session);
  kiln_string_destroy(json);
  kiln_thread_pool_destroy(pool);
  kiln_session_destroy(session);
  kiln_program_destroy(program);
  return error;
}

void RequireNoAllocationInRun(const kiln_artifact* artifact) {
  kiln_program* program = nullptr;
  kiln_session* session = nullptr;
  Require(kiln_program_load_memory(kiln_artifact_get_data(artifact), kiln_artifact_get_size(artifact), &program) ==
                  nullptr &&
              kiln_session_create(program, &session) == nullptr,
          "loading");
  Require(FailEach("running", 1, [&] { return Run(program, session); }) == 0, "a run allocates nothing");
  kiln_session_destroy(session);
  kiln_program_destroy(program);
}

void Check(const std::string& demo, const std::string& target) {
  const std::string model = demo + "/model.onnx";
  const std::string json = R"({"normalize": "0to1", "calibration": "test/0/0019.png", "target": ")" + target + "\"}";
  kiln_options* options = nullptr;
  kiln_artifact* artifact = nullptr;
  Require(
      kiln_options_create(&options) == nullptr && kiln_options_set_json(options, json.c_str(), demo.c_str()) == nullptr,
      "options");
  only_tensors = true;
  Require(FailEach("compiling", CompilingStride(),
                   [&] {
                     kiln_artifact_destroy(artifact);
                     return kiln_compile_file(model.c_str(), options, nullptr, &artifact);
                   }) > 0,
          "compiling allocates");
  only_tensors = false;
  Require(FailEach("loading", 1, [&] { return LoadAndRun(artifact); }) > 0, "loading allocates");
  if (target == "cpu") RequireNoAllocationInRun(artifact);
  kiln_artifact_destroy(artifact);
  kiln_options_destroy(options);
}

void CheckRunning(const std::string& model, const char* json) {
  kiln_options* options = nullptr;
  kiln_artifact* artifact = nullptr;
  Require(kiln_options_create(&options) == nullptr && kiln_options_set_json(options, json, nullptr) == nullptr &&
              kiln_compile_file(model.c_str(), options, nullptr, &artifact) == nullptr,
          model.c_str());
  Require(FailEach("loading", 1, [&] { return LoadAndRun(artifact); }) > 0, "loading allocates");
  RequireNoAllocationInRun(artifact);
  kiln_artifact_destroy(artifact);
  kiln_options_destroy(options);
}

}  // namespace

void* operator new(size_t size) { return OrThrow(Allocate(size, 16)); }
void* operator new(size_t size, std::align_val_t alignment) {
  return OrThrow(Allocate(size, static_cast<size_t>(alignment)));
}
void* operator new(size_t size, const std::nothrow_t&) noexcept { return Allocate(size, 16); }
void operator delete(void* data) noexcept { Free(data); }
void operator delete(void* data, size_t) noexcept { Free(data); }
void operator delete(void* data, std::align_val_t) noexcept { Free(data); }
void operator delete(void* data, size_t, std::align_val_t) noexcept { Free(data); }

// The constructors of nlohmann 3.11.2 drop a half-built value if an allocation fails.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() { return "leak:nlohmann"; }

int main(int argc, char** argv) {
  Require(argc == 2, "usage: allocation_failures DEMO_FOLDER");
  Check(argv[1], "cpu");
  Check(argv[1], "k210");
  const std::string demo = argv[1];
  CheckRunning(demo + "/../wake_word/model.onnx", R"({"state": ["history=next_history", "memory=next_memory"]})");
  CheckRunning(demo + "/../../tests/capi/loops.onnx", "{}");
}
