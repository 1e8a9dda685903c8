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

// These take bytes as char*. Given a void*, cgo checks the whole object that a slice lies in, and panics if another of
// its fields is a pointer.

kiln_error* go_kiln_sample_add(kiln_sample* sample, kiln_dtype dtype, const int64_t* shape, size_t rank,
                               const char* data, size_t size) {
  return kiln_sample_add(sample, dtype, shape, rank, data, size);
}

kiln_error* go_kiln_load(const char* file, size_t size, kiln_program** out_program) {
  return kiln_program_load_memory(file, size, out_program);
}

kiln_error* go_kiln_compile(const char* path, const char* model, size_t size, const kiln_options* options,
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
