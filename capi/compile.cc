#include "kiln/driver/compile.h"

#include "boundary.h"
#include "kiln/base/file.h"

using kiln::Artifact;
using kiln::CompileOptions;
using kiln::Status;
using kiln::StatusOr;
using kiln::capi::Call;
using kiln::capi::Create;
using kiln::capi::NotNull;

struct kiln_options {
  CompileOptions options;
};

struct kiln_artifact {
  Artifact artifact;
};

namespace {

CompileOptions OrDefault(const kiln_options* options) {
  return options != nullptr ? options->options : CompileOptions{};
}

}  // namespace

kiln_error* kiln_options_create(kiln_options** out_options) {
  return Create(out_options, []() -> StatusOr<CompileOptions> { return CompileOptions{}; });
}

kiln_error* kiln_options_set(kiln_options* options, const char* key, const char* value) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(options, "options"));
    KILN_RETURN_IF_ERROR(NotNull(key, "key"));
    KILN_RETURN_IF_ERROR(NotNull(value, "value"));
    return options->options.Set(key, value);
  });
}

void kiln_options_destroy(kiln_options* options) { delete options; }

kiln_error* kiln_compile_file(const char* path, const kiln_options* options, kiln_artifact** out_artifact) {
  return Create(out_artifact, [&]() -> StatusOr<Artifact> {
    KILN_RETURN_IF_ERROR(NotNull(path, "path"));
    return kiln::CompileFile(path, OrDefault(options));
  });
}

kiln_error* kiln_compile_memory(const void* model, size_t size, const kiln_options* options,
                                kiln_artifact** out_artifact) {
  return Create(out_artifact, [&]() -> StatusOr<Artifact> {
    KILN_RETURN_IF_ERROR(NotNull(model, "model"));
    return kiln::CompileModel(kiln::capi::View(model, size), OrDefault(options));
  });
}

const void* kiln_artifact_get_data(const kiln_artifact* artifact) {
  return artifact != nullptr ? artifact->artifact.bytes.data() : nullptr;
}

size_t kiln_artifact_get_size(const kiln_artifact* artifact) {
  return artifact != nullptr ? artifact->artifact.bytes.size() : 0;
}

kiln_error* kiln_artifact_save(const kiln_artifact* artifact, const char* path) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(artifact, "artifact"));
    KILN_RETURN_IF_ERROR(NotNull(path, "path"));
    return kiln::WriteFile(path, artifact->artifact.bytes);
  });
}

void kiln_artifact_destroy(kiln_artifact* artifact) { delete artifact; }
