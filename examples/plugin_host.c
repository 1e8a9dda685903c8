/* What an IDE's plug-in does: loads libkiln, compiles on a worker thread while it shows progress and diagnostics,
 * cancels one compile, lets another finish, and unloads the library. Then it does all of that again.
 *
 *   plugin_host LIBKILN MODEL CALIBRATION
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

#include <kiln.h>

/* clang-format off */
#define FUNCTIONS(X) \
  X(kiln_abi_version) \
  X(kiln_options_create) \
  X(kiln_options_set) \
  X(kiln_options_destroy) \
  X(kiln_compile_file) \
  X(kiln_artifact_get_size) \
  X(kiln_artifact_destroy) \
  X(kiln_error_get_code) \
  X(kiln_error_get_message) \
  X(kiln_error_destroy)
/* clang-format on */

typedef struct Library {
  void* handle;
#define MEMBER(name) __typeof__(name)* name; /* NOLINT(bugprone-macro-parentheses): it is a declaration. */
  FUNCTIONS(MEMBER)
} Library;

typedef struct Job {
  const Library* kiln;
  const char* model;
  const char* calibration;
  atomic_bool cancel;
  /* The worker stops here at its first progress, in place of the time that a user takes to press the button. */
  pthread_barrier_t pause;
  bool has_paused;
  kiln_artifact* artifact;
  kiln_error* error;
} Job;

static bool Open(const char* path, Library* kiln) {
  kiln->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  bool found = kiln->handle != NULL;
#define LOOK_UP(name) found = found && (*(void**)& kiln->name = dlsym(kiln->handle, #name)) != NULL;
  FUNCTIONS(LOOK_UP)
  return found && kiln->kiln_abi_version() >= KILN_ABI_VERSION;
}

static void OnProgress(void* user_data, const char* stage, double fraction) {
  Job* job = user_data;
  printf("%3.0f%% %s\n", 100 * fraction, stage);
  if (job->has_paused) return;
  job->has_paused = true;
  pthread_barrier_wait(&job->pause);
  pthread_barrier_wait(&job->pause);
}

static void OnDiagnostic(void* user_data, const kiln_diagnostic* diagnostic) {
  (void)user_data;
  puts(diagnostic->json);
}

static int IsCancelled(void* user_data) { return atomic_load(&((Job*)user_data)->cancel); }

static void* Work(void* argument) {
  Job* job = argument;
  const Library* kiln = job->kiln;
  const kiln_callbacks callbacks = {.struct_size = sizeof callbacks,
                                    .user_data = job,
                                    .on_progress = OnProgress,
                                    .on_diagnostic = OnDiagnostic,
                                    .is_cancelled = IsCancelled};
  kiln_options* options = NULL;
  kiln_error* error = kiln->kiln_options_create(&options);
  if (!error) error = kiln->kiln_options_set(options, "target", "k210");
  if (!error) error = kiln->kiln_options_set(options, "normalize", "0to1");
  if (!error) error = kiln->kiln_options_set(options, "calibration", job->calibration);
  if (!error) error = kiln->kiln_compile_file(job->model, options, &callbacks, &job->artifact);
  kiln->kiln_options_destroy(options);
  job->error = error;
  if (!job->has_paused) OnProgress(job, "failed", 0);
  return NULL;
}

static kiln_error_code Compile(const Library* kiln, const char* model, const char* calibration, bool cancel) {
  Job job = {.kiln = kiln, .model = model, .calibration = calibration};
  pthread_t worker = {0};
  if (pthread_barrier_init(&job.pause, NULL, 2) != 0 || pthread_create(&worker, NULL, Work, &job) != 0) {
    return KILN_ERROR_TOO_LARGE;
  }
  pthread_barrier_wait(&job.pause);
  atomic_store(&job.cancel, cancel);
  pthread_barrier_wait(&job.pause);
  pthread_join(worker, NULL);
  pthread_barrier_destroy(&job.pause);

  const kiln_error_code code = kiln->kiln_error_get_code(job.error);
  if (code == KILN_OK) {
    printf("compiled %zu bytes\n", kiln->kiln_artifact_get_size(job.artifact));
  } else {
    printf("stopped: %s\n", kiln->kiln_error_get_message(job.error));
  }
  kiln->kiln_artifact_destroy(job.artifact);
  kiln->kiln_error_destroy(job.error);
  return code;
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fputs("usage: plugin_host LIBKILN MODEL CALIBRATION\n", stderr);
    return 2;
  }
  for (int round = 0; round < 2; ++round) {
    Library kiln = {0};
    if (!Open(argv[1], &kiln)) {
      fprintf(stderr, "%s cannot be loaded, or is too old\n", argv[1]);
      return 1;
    }
    if (Compile(&kiln, argv[2], argv[3], true) != KILN_ERROR_CANCELLED) return 1;
    if (Compile(&kiln, argv[2], argv[3], false) != KILN_OK) return 1;
    if (dlclose(kiln.handle) != 0) return 1;
    puts("closed");
  }
  return 0;
}
