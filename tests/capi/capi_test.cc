// These calls go into the shared library.
#include "capi/capi_support.h"
#include "kiln/base/file.h"
#include "support.h"
#include "zoo.h"

namespace kiln::test {
namespace {

// Takes the artifact, and destroys each handle as early as the header allows.
std::vector<Tensor> Infer(kiln_artifact* artifact, const Tensor& input) {
  kiln_program* program = nullptr;
  Ok(kiln_program_load_memory(kiln_artifact_get_data(artifact), kiln_artifact_get_size(artifact), &program));
  kiln_artifact_destroy(artifact);

  std::vector<Tensor> results;
  std::vector<kiln_output> outputs;
  for (size_t i = 0; i < kiln_program_get_output_count(program); ++i) {
    kiln_tensor_info info{sizeof(info)};
    Ok(kiln_program_get_output(program, i, &info));
    const std::map<kiln_dtype, DType> dtypes = {
        {KILN_FLOAT32, DType::kFloat32}, {KILN_UINT8, DType::kUInt8}, {KILN_INT8, DType::kInt8}};
    Tensor& result = results.emplace_back(TensorType{dtypes.at(info.dtype), {info.shape, info.shape + info.rank}});
    outputs.push_back({result.mutable_bytes().data(), info.byte_size});
  }
  kiln_session* session = nullptr;
  Ok(kiln_session_create(program, &session));
  kiln_program_destroy(program);

  const kiln_input in = {input.bytes().data(), input.bytes().size()};
  Ok(kiln_session_run(session, &in, 1, outputs.data(), outputs.size()));
  kiln_session_destroy(session);
  return results;
}

}  // namespace

TEST_CASE("zoo models give their reference outputs through the C ABI", "[data]") {
  const std::optional<std::string> data = TestData();
  if (!data) return;
  for (const ZooCase& c : ZooCases(*data)) {
    INFO(c.input);
    kiln_artifact* artifact = nullptr;
    Ok(kiln_compile_file(c.model.c_str(), nullptr, nullptr, &artifact));
    c.Check(Infer(artifact, Must(ReadNpy(c.input))));
  }
}

TEST_CASE("the C ABI compiles from memory with options, saves, and describes a program") {
  kiln_options* options = nullptr;
  Ok(kiln_options_create(&options));
  Ok(kiln_options_set(options, "target", "k210"));
  Ok(kiln_options_set(options, "normalize", "0to1"));
  Ok(kiln_options_set(options, "calibration", Demo("calibration").c_str()));
  const Bytes model = Must(ReadFile(Demo("model.onnx")));
  kiln_artifact* artifact = nullptr;
  Ok(kiln_compile_memory(model.data(), model.size(), options, nullptr, &artifact));
  kiln_options_destroy(options);

  const TempDir dir;
  kiln_program* program = nullptr;
  Ok(kiln_artifact_save(artifact, (dir / "net.kmodel").c_str()));
  Ok(kiln_program_load_file((dir / "net.kmodel").c_str(), &program));
  kiln_tensor_info info{sizeof(info)};
  Ok(kiln_program_get_input(program, 0, &info));
  CHECK(std::tuple(std::string(info.name), info.dtype, info.byte_size) == std::tuple("image", KILN_UINT8, 784U));
  char* json = nullptr;
  Ok(kiln_program_describe(program, &json));
  CHECK_THAT(json, Catch::Contains(R"("format":"kmodel-v3")"));
  kiln_string_destroy(json);
  kiln_program_destroy(program);

  const std::vector pixels = {Random({DType::kUInt8, {1, 1, 28, 28}})};
  CHECK(Infer(artifact, pixels[0]) == RunFile(Must(ReadFile(dir / "net.kmodel")), pixels));
}

TEST_CASE("through the C ABI, a kmodel gains the steps that it leaves to its caller") {
  TestGraph g;
  g.Out(g.Conv(g.In({1, 3, 8, 8}, Layout::kNchw), 2, Same(3)), Layout::kNchw);
  const CompileOptions options = Options({{"target", "k210"}, {"normalize", "0to1"}, {"frame", "20x10"}});
  const Bytes file =
      Must(Compile(g.graph.Clone(), options, CalibrateOn({{Random({DType::kUInt8, {1, 3, 8, 8}})}}))).bytes;
  kiln_program *network = nullptr, *whole = nullptr;
  Ok(kiln_program_load_memory(file.data(), file.size(), &network));
  Ok(kiln_program_add_caller_steps(network, &whole));
  for (const auto& [program, pixels] : {std::pair(network, 8U * 8), std::pair(whole, 20U * 10)}) {
    kiln_tensor_info input = {.struct_size = sizeof(input)};
    Ok(kiln_program_get_input(program, 0, &input));
    CHECK(input.byte_size == 3 * pixels);
    kiln_program_destroy(program);
  }
  Fails(kiln_program_add_caller_steps(nullptr, &whole), KILN_ERROR_USAGE, "program");
}

TEST_CASE("the C ABI turns misuse into errors") {
  kiln_artifact* artifact = nullptr;
  Ok(kiln_compile_file(Demo("model.onnx").c_str(), nullptr, nullptr, &artifact));
  kiln_artifact* failed = artifact;
  Fails(kiln_compile_file("absent.onnx", nullptr, nullptr, &failed), KILN_ERROR_FILE, "absent.onnx");
  CHECK(failed == nullptr);
  Fails(kiln_compile_memory("junk", 4, nullptr, nullptr, &failed), KILN_ERROR_INVALID, "ONNX, TFLite or Caffe");
  Fails(kiln_compile_file(nullptr, nullptr, nullptr, &failed), KILN_ERROR_USAGE, "path");
  Fails(kiln_compile_file("x", nullptr, nullptr, nullptr), KILN_ERROR_USAGE, "NULL");
  Fails(kiln_options_set(nullptr, "a", "b"), KILN_ERROR_USAGE, "options");

  kiln_program* program = nullptr;
  Fails(kiln_program_load_file(Demo("model.onnx").c_str(), &program), KILN_ERROR_INVALID, "compile the model first");
  Ok(kiln_program_load_memory(kiln_artifact_get_data(artifact), kiln_artifact_get_size(artifact), &program));
  kiln_tensor_info info{};
  Fails(kiln_program_get_input(program, 0, &info), KILN_ERROR_USAGE, "struct_size");
  info.struct_size = sizeof(info);
  Fails(kiln_program_get_output(program, 1, &info), KILN_ERROR_USAGE, "index 1");

  kiln_session* session = nullptr;
  Ok(kiln_session_create(program, &session));
  std::vector<float> memory(784);
  const kiln_input input = {memory.data(), 3136};
  const kiln_output too_small = {memory.data(), 36};
  const kiln_output missing = {nullptr, 40};
  Fails(kiln_session_run(session, &input, 1, &too_small, 1), KILN_ERROR_USAGE, "40 bytes, not 36");
  Fails(kiln_session_run(session, &input, 1, &missing, 1), KILN_ERROR_USAGE, "NULL");
  Fails(kiln_session_run(session, nullptr, 1, &too_small, 1), KILN_ERROR_USAGE, "NULL");
  Fails(kiln_session_run(session, &input, 1, nullptr, 0), KILN_ERROR_USAGE, "1 outputs");

  kiln_session_destroy(session);
  kiln_program_destroy(program);
  kiln_artifact_destroy(artifact);
  kiln_artifact_destroy(nullptr);
  CHECK(kiln_error_get_code(nullptr) == KILN_OK);
}

TEST_CASE("a session runs on Kiln's threads or the caller's, with the same results") {
  TestGraph g;
  g.Out(g.Conv(g.In({1, 16, 40, 40}), 32, Same(3)));
  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  const Bytes file = Must(Compile(std::move(g.graph))).bytes;
  const Tensor expected = RunFile(file, inputs)[0];
  kiln_program* program = nullptr;
  kiln_session* session = nullptr;
  Ok(kiln_program_load_memory(file.data(), file.size(), &program));
  Ok(kiln_session_create(program, &session));
  const auto run_on = [&](kiln_thread_pool* threads) {
    Ok(kiln_session_set_thread_pool(session, threads));
    kiln_thread_pool_destroy(threads);
    Tensor result(expected.type());
    const kiln_input input = {inputs[0].bytes().data(), inputs[0].bytes().size()};
    const kiln_output output = {result.mutable_bytes().data(), result.bytes().size()};
    Ok(kiln_session_run(session, &input, 1, &output, 1));
    CHECK(result == expected);
  };

  size_t largest_count = 0;
  const kiln_parallel_for in_turn = [](void* largest, size_t count, kiln_task task, void* data) {
    *static_cast<size_t*>(largest) = std::max(*static_cast<size_t*>(largest), count);
    for (size_t index = 0; index < count; ++index) task(data, index);
  };
  kiln_thread_pool* pool = nullptr;
  Ok(kiln_thread_pool_wrap(3, in_turn, &largest_count, &pool));
  run_on(pool);
  CHECK(largest_count == 3);
  Ok(kiln_thread_pool_create(2, &pool));
  run_on(pool);
  run_on(nullptr);

  Fails(kiln_thread_pool_create(0, &pool), KILN_ERROR_USAGE, "threads");
  Fails(kiln_thread_pool_wrap(2, nullptr, nullptr, &pool), KILN_ERROR_USAGE, "parallel_for");
  Fails(kiln_session_set_thread_pool(nullptr, nullptr), KILN_ERROR_USAGE, "session");
  kiln_session_destroy(session);
  kiln_program_destroy(program);
}

}  // namespace kiln::test
