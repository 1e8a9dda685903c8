// Progress, diagnostics, samples, cancellation and threads, through the C ABI.

#include "capi/capi_support.h"
#include "command.h"

namespace kiln::test {
namespace {

// Compiles the demo model with samples from a callback, and records what the others are told.
struct Job {
  kiln_error_code Compile(const std::vector<std::pair<const char*, const char*>>& settings) {
    kiln_options* options = nullptr;
    kiln_error* error = kiln_options_create(&options);
    for (const auto& [key, value] : settings) error = error != nullptr ? error : kiln_options_set(options, key, value);
    const kiln_callbacks callbacks = {sizeof(callbacks), this,       OnProgress, OnDiagnostic,
                                      IsCancelled,       ReadSample, samples};
    kiln_artifact* artifact = nullptr;
    if (error == nullptr) error = kiln_compile_file(Demo("model.onnx").c_str(), options, &callbacks, &artifact);
    const auto* data = static_cast<const char*>(kiln_artifact_get_data(artifact));
    bytes.assign(data, data + kiln_artifact_get_size(artifact));
    const kiln_error_code code = kiln_error_get_code(error);
    kiln_error_destroy(error);
    kiln_artifact_destroy(artifact);
    kiln_options_destroy(options);
    return code;
  }

  static Job& Of(void* job) { return *static_cast<Job*>(job); }
  static void OnProgress(void* job, const char* stage, double fraction) {
    Of(job).stages.emplace_back(stage);
    Of(job).fractions.push_back(fraction);
  }
  static void OnDiagnostic(void* job, const kiln_diagnostic* diagnostic) {
    Of(job).diagnostics.push_back(Json::parse(diagnostic->json));
  }
  static int IsCancelled(void* job) { return Of(job).stages.size() >= Of(job).cancel_at ? 1 : 0; }
  static int ReadSample(void* job, size_t index, kiln_sample* sample) {
    const int64_t shape[] = {1, 1, 28, Of(job).sample_width};
    std::vector<float> values(28 * shape[3]);
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * (index + 3) % 17) / 16;
    kiln_error_destroy(kiln_sample_add(sample, KILN_FLOAT32, shape, 4, values.data(), values.size() * 4));
    return 0;
  }

  size_t samples = 3;
  int64_t sample_width = 28;
  size_t cancel_at = SIZE_MAX;
  std::vector<std::string> stages;
  std::vector<double> fractions;
  std::vector<Json> diagnostics;
  std::string bytes;
};

}  // namespace

TEST_CASE("a compile reports progress, and can be cancelled at each report") {
  Job whole;
  REQUIRE(whole.Compile({{"target", "k210"}}) == KILN_OK);
  CHECK(std::ranges::is_sorted(whole.fractions));
  CHECK(whole.fractions.back() == 1);
  for (const char* stage : {"parsed", "optimized", "calibrating", "quantized", "adapted", "generated"}) {
    CHECK(std::ranges::count(whole.stages, stage) > 0);
  }
  for (size_t count = 0; count < whole.stages.size(); ++count) {
    Job job{.cancel_at = count};
    CHECK(job.Compile({{"target", "k210"}}) == KILN_ERROR_CANCELLED);
    CHECK(job.stages.size() == count);
    CHECK(job.bytes.empty());
  }
}

TEST_CASE("a diagnostic names its node, and a sample of the wrong size fails the compile") {
  Job job;
  REQUIRE(job.Compile({{"target", "k210"}, {"float-layer", "/stem/stem.0/Conv"}}) == KILN_OK);
  CHECK(std::ranges::any_of(job.diagnostics, [](const Json& told) { return told["node"] == "/stem/stem.0/Conv"; }));
  CHECK(Job{.sample_width = 27}.Compile({}) != KILN_OK);
}

TEST_CASE("eight threads compile different networks and share one program", "[threads]") {
  constexpr size_t kThreads = 8;
  kiln_artifact* artifact = nullptr;
  kiln_program* program = nullptr;
  kiln_thread_pool* pool = nullptr;
  Ok(kiln_compile_file(Demo("model.onnx").c_str(), nullptr, nullptr, &artifact));
  Ok(kiln_program_load_in_place(kiln_artifact_get_data(artifact), kiln_artifact_get_size(artifact), &program));
  Ok(kiln_thread_pool_create(3, &pool));

  const auto work = [&](size_t index) {
    Job job;
    const std::string shape = Formatted("1x1x28x%d", job.sample_width = 28 + 4 * static_cast<int64_t>(index));
    const bool compiled =
        job.Compile({{"target", index % 2 == 0 ? "cpu" : "k210"}, {"input-shape", shape.c_str()}}) == KILN_OK;
    std::vector<float> image(784, static_cast<float>(index) / 8), logits(10);
    const kiln_input input = {image.data(), image.size() * 4};
    const kiln_output output = {logits.data(), logits.size() * 4};
    kiln_session* session = nullptr;
    bool ran =
        kiln_session_create(program, &session) == nullptr && kiln_session_set_thread_pool(session, pool) == nullptr;
    for (int run = 0; run < 20; ++run) ran = ran && kiln_session_run(session, &input, 1, &output, 1) == nullptr;
    kiln_session_destroy(session);
    return std::tuple{compiled && ran, job.bytes, logits};
  };
  std::array<decltype(work(0)), kThreads> results;
  {
    Threads threads;
    for (size_t i = 0; i < kThreads; ++i) threads.Start([&, i] { results[i] = work(i); });
  }
  for (size_t i = 0; i < kThreads; ++i) {
    CHECK(std::get<bool>(results[i]));
    CHECK((results[i] == work(i)));
  }
  kiln_thread_pool_destroy(pool);
  kiln_program_destroy(program);
  kiln_artifact_destroy(artifact);
}

}  // namespace kiln::test
