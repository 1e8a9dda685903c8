#include "kiln/driver/compile.h"

#include "boundary.h"
#include "callbacks.h"
#include "kiln/base/text.h"
#include "kiln/driver/report.h"

using kiln::Artifact;
using kiln::CompileHooks;
using kiln::CompileOptions;
using kiln::Status;
using kiln::StatusOr;
using kiln::capi::Call;
using kiln::capi::Callbacks;
using kiln::capi::Create;
using kiln::capi::NotNull;

struct kiln_options {
  CompileOptions options;
};

struct kiln_artifact {
  Artifact artifact;
};

namespace {

template <class Compile>
kiln_error* CompileWith(const kiln_options* options, const kiln_callbacks* given, kiln_artifact** out_artifact,
                        const Compile& compile) {
  return Create(out_artifact, [&]() -> StatusOr<Artifact> {
    KILN_ASSIGN_OR_RETURN(Callbacks callbacks, Callbacks::From(given));
    StatusOr<Artifact> artifact = compile(options != nullptr ? options->options : CompileOptions{}, callbacks.Hooks());
    if (artifact.ok()) callbacks.Finish(artifact->info);
    if (absl::IsCancelled(artifact.status())) return artifact;
    for (const kiln::Diagnostic& diagnostic : kiln::Diagnostics(artifact.status())) callbacks.Tell(diagnostic);
    return artifact;
  });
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

kiln_error* kiln_options_set_json(kiln_options* options, const char* json, const char* directory) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(options, "options"));
    KILN_RETURN_IF_ERROR(NotNull(json, "json"));
    return options->options.SetFromJson(json, directory != nullptr ? directory : "");
  });
}

void kiln_options_destroy(kiln_options* options) { delete options; }

kiln_error* kiln_compile_file(const char* path, const kiln_options* options, const kiln_callbacks* callbacks,
                              kiln_artifact** out_artifact) {
  const auto compile = [&](const CompileOptions& chosen, const CompileHooks& hooks) -> StatusOr<Artifact> {
    KILN_RETURN_IF_ERROR(NotNull(path, "path"));
    return kiln::CompileFile(path, chosen, hooks);
  };
  return CompileWith(options, callbacks, out_artifact, compile);
}

kiln_error* kiln_compile_memory(const void* model, size_t size, const kiln_options* options,
                                const kiln_callbacks* callbacks, kiln_artifact** out_artifact) {
  const auto compile = [&](const CompileOptions& chosen, const CompileHooks& hooks) -> StatusOr<Artifact> {
    KILN_RETURN_IF_ERROR(NotNull(model, "model"));
    return kiln::CompileModel(kiln::capi::View(model, size), chosen, hooks);
  };
  return CompileWith(options, callbacks, out_artifact, compile);
}

const void* kiln_artifact_get_data(const kiln_artifact* artifact) {
  return artifact != nullptr ? artifact->artifact.bytes.data() : nullptr;
}

size_t kiln_artifact_get_size(const kiln_artifact* artifact) {
  return artifact != nullptr ? artifact->artifact.bytes.size() : 0;
}

size_t kiln_artifact_get_companion_count(const kiln_artifact* artifact) {
  return artifact != nullptr ? artifact->artifact.companions.size() : 0;
}

kiln_error* kiln_artifact_get_companion(const kiln_artifact* artifact, size_t index, kiln_companion* companion) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(artifact, "artifact"));
    KILN_RETURN_IF_ERROR(kiln::capi::Below(index, artifact->artifact.companions.size()));
    const kiln::Companion& file = artifact->artifact.companions[index];
    return kiln::capi::Fill(companion, "companion",
                            {.suffix = file.suffix.c_str(), .data = file.bytes.data(), .size = file.bytes.size()});
  });
}

kiln_error* kiln_artifact_save(const kiln_artifact* artifact, const char* path) {
  return Call([&]() -> Status {
    KILN_RETURN_IF_ERROR(NotNull(artifact, "artifact"));
    KILN_RETURN_IF_ERROR(NotNull(path, "path"));
    return kiln::WriteArtifact(artifact->artifact, path);
  });
}

kiln_error* kiln_artifact_describe(const kiln_artifact* artifact, char** out_json) {
  return Create(out_json, [&]() -> StatusOr<std::string> {
    KILN_RETURN_IF_ERROR(NotNull(artifact, "artifact"));
    return kiln::ToJson(artifact->artifact.info);
  });
}

kiln_error* kiln_artifact_report(const kiln_artifact* artifact, const char* format, char** out_text) {
  return Create(out_text, [&]() -> StatusOr<std::string> {
    KILN_RETURN_IF_ERROR(NotNull(artifact, "artifact"));
    KILN_RETURN_IF_ERROR(NotNull(format, "format"));
    const std::string_view name = format;
    if (name != "json" && name != "html") return kiln::BadUsage("a report is json or html, not %s", kiln::Quoted(name));
    const std::vector<double> times = kiln::TimeSteps(artifact->artifact);
    return name == "json" ? kiln::ReportJson(artifact->artifact, times) : kiln::ReportHtml(artifact->artifact, times);
  });
}

void kiln_artifact_destroy(kiln_artifact* artifact) { delete artifact; }
