// Go cannot take the address of a function for C, or declare a const parameter.
#include "_cgo_export.h"

static void on_progress(void* job, const char* stage, double fraction) {
  kilnOnProgress((uintptr_t)job, (char*)stage, fraction);
}

static void on_diagnostic(void* job, const kiln_diagnostic* diagnostic) {
  kilnOnDiagnostic((uintptr_t)job, (char*)diagnostic->json);
}

static int is_cancelled(void* job) { return kilnIsCancelled((uintptr_t)job); }

static int read_sample(void* job, size_t index, kiln_sample* sample) {
  return kilnReadSample((uintptr_t)job, index, sample);
}

kiln_error* go_kiln_compile(const char* path, const void* model, size_t size, const kiln_options* options,
                            uintptr_t job, _Bool has_samples, size_t sample_count, kiln_artifact** out_artifact) {
  const kiln_callbacks callbacks = {.struct_size = sizeof(callbacks),
                                    .user_data = (void*)job,
                                    .on_progress = on_progress,
                                    .on_diagnostic = on_diagnostic,
                                    .is_cancelled = is_cancelled,
                                    .read_sample = has_samples ? read_sample : NULL,
                                    .sample_count = sample_count};
  return path != NULL ? kiln_compile_file(path, options, &callbacks, out_artifact)
                      : kiln_compile_memory(model, size, options, &callbacks, out_artifact);
}
