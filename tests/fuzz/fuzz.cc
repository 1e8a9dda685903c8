// Takes bytes through one of Kiln's readers, as far as they go. KILN_FUZZ names the reader, or else all are tried.
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <new>

#include <absl/strings/str_replace.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kiln/base/file.h"
#include "kiln/data/image_file.h"
#include "kiln/data/npy.h"
#include "kiln/driver/compile.h"
#include "kiln/runtime/program.h"

namespace kiln {
namespace {

// A valid file may ask for much. Here it meets a host with little memory and little patience.
constexpr size_t kMostBytes = 16 << 20;
constexpr int64_t kMostMacs = 2'000'000;
constexpr int kMostPolls = 500;

// Nothing if the network is too large to run.
std::optional<std::vector<Tensor>> InputsFor(const NetInfo& info) {
  int64_t macs = 0;
  for (const StepInfo& step : info.steps) macs += std::clamp<int64_t>(step.macs, 0, kMostMacs);
  if (macs >= kMostMacs) return std::nullopt;
  std::vector<Tensor> inputs;
  for (const TensorInfo& input : info.inputs) {
    if (input.type.byte_size() > 1 << 18) return std::nullopt;
    Tensor& tensor = inputs.emplace_back(input.type);
    if (tensor.dtype() != DType::kFloat32) {
      std::ranges::fill(tensor.mutable_bytes(), 1);
      continue;
    }
    std::ranges::generate(tensor.mutable_values<float>(), [angle = 0.0F]() mutable { return std::sin(++angle); });
  }
  return inputs;
}

void Run(ByteView file) {
  const StatusOr<Program> program = Program::Load(file);
  if (!program.ok()) return;
  StatusOr<Session> session = program->CreateSession();
  if (!session.ok()) return;
  if (const auto inputs = InputsFor(program->info())) session->Run(*inputs).IgnoreError();
}

// An internal error is a finding too: the compiler broke its own rules.
StatusOr<Artifact> CompileBriefly(ByteView model, CompileOptions options, CompileHooks hooks) {
  options.jobs = 1;
  hooks.is_cancelled = [polls = 0]() mutable { return ++polls > kMostPolls; };
  StatusOr<Artifact> artifact = CompileModel(model, options, hooks);
  if (absl::IsInternal(artifact.status())) {
    std::cerr << "SUMMARY: " << artifact.status() << '\n';
    std::abort();
  }
  return artifact;
}

// For the CPU, and then in one other way that the model's length chooses.
void CompileAndRun(ByteView model) {
  const StatusOr<Artifact> plain = CompileBriefly(model, {}, {});
  if (!plain.ok()) return;
  Run(plain->bytes);

  const std::optional<std::vector<Tensor>> sample = InputsFor(plain->info);
  if (!sample || plain->info.memory.at(0).bytes > 1 << 18) return;
  const CompileHooks calibrated{.sample_count = 1, .sample = [&](size_t) { return *sample; }};
  const std::pair<CompileOptions, CompileHooks> ways[] = {
      {{.least_memory = true}, {}},          {{.format = "cpp"}, {}},
      {{.format = "kiln"}, calibrated},      {{.format = "kmodel-v3"}, calibrated},
      {{.format = "kmodel-v4"}, calibrated},
  };
  const auto& [options, hooks] = ways[model.size() % std::size(ways)];
  if (const StatusOr<Artifact> other = CompileBriefly(model, options, hooks); other.ok()) Run(other->bytes);
}

void RunWithRightChecksum(ByteView bytes) {
  constexpr size_t kChecksumAt = 12, kHeaderBytes = 16;
  if (bytes.size() < kHeaderBytes) return;
  Bytes file(bytes.begin(), bytes.end());
  const auto checksum = static_cast<uint32_t>(XXH3_64bits(file.data() + kHeaderBytes, file.size() - kHeaderBytes));
  std::memcpy(&file[kChecksumAt], &checksum, sizeof(checksum));
  Run(file);
}

void CompileWithoutChecksum(ByteView stage) {
  CompileAndRun(AsBytes(absl::StrReplaceAll(std::string(AsText(stage)), {{R"("checksum")", R"("unchecked")"}})));
}

// The reader that the bytes are meant for. The library decides for itself, so this only keeps the corpora apart.
std::string_view KindOf(std::string_view text) {
  if (text.starts_with("\x89KILN")) return "kiln";
  if (text.starts_with("LDMK") || text.starts_with(std::string_view("\3\0\0\0", 4))) return "kmodel";
  if (text.starts_with("\x93NUMPY")) return "npy";
  if (text.size() > 8 && text.substr(4, 4) == "TFL3") return "tflite";
  if (text.starts_with('{') && text.find("\"nodes\"") != std::string_view::npos) return "stage";
  if (text.starts_with('\n') || text.starts_with("name:") || text.starts_with("input:")) return "caffe";
  for (const char* magic : {"\x89PNG", "\xFF\xD8", "BM", "P"}) {
    if (text.starts_with(magic)) return "image";
  }
  return text.starts_with('\x08') || text.starts_with(':') ? "onnx" : "config";
}

void Read(std::string_view kind, ByteView bytes) {
  if (kind == "onnx" || kind == "tflite" || kind == "caffe") CompileAndRun(bytes);
  if (kind == "stage") CompileWithoutChecksum(bytes);
  if (kind == "kiln") RunWithRightChecksum(bytes);
  if (kind == "kmodel") Run(bytes);
  if (kind == "npy") ParseNpy(bytes).IgnoreError();
  if (kind == "image") DecodeImage(bytes).IgnoreError();
  if (kind == "config") CompileOptions().SetFromJson(AsText(bytes), "no such folder").IgnoreError();
}

}  // namespace
}  // namespace kiln

// Tensors and arenas are the aligned allocations.
void* operator new(size_t size, std::align_val_t alignment) {
  void* data = nullptr;
  if (size > kiln::kMostBytes || posix_memalign(&data, static_cast<size_t>(alignment), size) != 0)
    throw std::bad_alloc();
  return data;
}
void operator delete(void* data, std::align_val_t) noexcept { std::free(data); }
void operator delete(void* data, size_t, std::align_val_t) noexcept { std::free(data); }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const only = std::getenv("KILN_FUZZ");
  const std::string_view kind = kiln::KindOf(kiln::AsText({data, size}));
  if (only != nullptr && kind != only) return -1;
  kiln::Read(kind, {data, size});
  return 0;
}

#ifndef KILN_LIBFUZZER
int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    const kiln::StatusOr<kiln::Bytes> file = kiln::ReadFile(argv[i]);
    if (!file.ok()) return 1;
    LLVMFuzzerTestOneInput(file->data(), file->size());
  }
}
#endif
