/* Kiln's C interface: compile an ONNX, TFLite or Caffe model, load the result, and run it.
 *
 * Errors     A function that can fail returns NULL, or an error that the caller passes to kiln_error_destroy. A failed
 *            call leaves nothing else to clean up. Nothing here prints, exits, aborts, throws or depends on the locale.
 *            A NULL is an error unless it is stated to be allowed.
 * Ownership  What a function stores through an `out_` parameter is the caller's, to pass to its kiln_*_destroy, which
 *            accepts NULL. On failure it stores NULL. What a `get` gives lives as long as its handle. Handles may be
 *            destroyed in any order, and no argument is retained unless that is stated.
 * Threads    Calls that take a handle as const may run at the same time. Any other call needs the handle to itself. No
 *            handle is tied to a thread, and there is no global state to set up.
 * Text       UTF-8, ending in a zero byte. So are paths, on Windows too.
 * Growth     Functions, enumerators, JSON keys and the last fields of structs that start with `struct_size` may be
 *            added. Nothing else changes, so treat an unknown enumerator or key as you would a general one.
 *
 * libkiln has all of this. libkiln-runtime has the parts up to "Compiling". Link one of the two.
 */
#ifndef KILN_H_
#define KILN_H_

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(KILN_BUILDING_LIBRARY)
#define KILN_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define KILN_API __attribute__((visibility("default")))
#else
#define KILN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Versions */

/* It rises with each release that adds to this header. Such additions say which version brought them. */
#define KILN_ABI_VERSION 2

/* The library's KILN_ABI_VERSION. It has all that this header declares if that is no lower than the header's. */
KILN_API uint32_t kiln_abi_version(void);
/* The release, such as "0.1.0". */
KILN_API const char* kiln_version(void);

/* ---- Errors and strings */

/* It never changes, so any number of threads may read it. */
typedef struct kiln_error kiln_error;

typedef enum kiln_error_code {
  KILN_OK = 0,
  KILN_ERROR_USAGE = 1,       /* An argument or option is wrong. */
  KILN_ERROR_FILE = 2,        /* A file cannot be read or written. */
  KILN_ERROR_INVALID = 3,     /* A model, compiled file or sample is damaged. */
  KILN_ERROR_UNSUPPORTED = 4, /* It is valid, but Kiln or the target cannot handle it. */
  KILN_ERROR_TOO_LARGE = 5,   /* It does not fit a memory or a limit, or the host is out of memory. */
  KILN_ERROR_INTERNAL = 6,    /* A fault in Kiln. */
  KILN_ERROR_CANCELLED = 7    /* A callback asked to stop. */
} kiln_error_code;

/* KILN_OK for NULL. */
KILN_API kiln_error_code kiln_error_get_code(const kiln_error* error);
/* Names the file or node, the cause and the way out. Empty for NULL. */
KILN_API const char* kiln_error_get_message(const kiln_error* error);
KILN_API void kiln_error_destroy(kiln_error* error);

/* For the text that a function stores through a `char**`. */
KILN_API void kiln_string_destroy(char* string);

/* ---- Tensors */

typedef enum kiln_dtype {
  KILN_FLOAT32 = 0,
  KILN_UINT8 = 1,
  KILN_INT8 = 2,
  KILN_INT16 = 3,
  KILN_INT32 = 4,
  KILN_INT64 = 5,
  KILN_BOOL = 6, /* One byte, 0 or 1. */
  /* Since version 2: */
  KILN_FLOAT64 = 7,
  KILN_UINT16 = 8,
  KILN_UINT32 = 9,
  KILN_UINT64 = 10
} kiln_dtype;

/* The order of axes in an image or feature map. */
typedef enum kiln_layout { KILN_LAYOUT_NONE = 0, KILN_LAYOUT_NCHW = 1, KILN_LAYOUT_NHWC = 2 } kiln_layout;

typedef struct kiln_tensor_info {
  size_t struct_size; /* The caller sets this to the struct's size. Kiln lowers it to the size that it filled. */
  const char* name;
  const int64_t* shape;
  size_t rank;
  size_t byte_size;
  kiln_dtype dtype;
  kiln_layout layout;
  /* real = scale * (stored - zero_point). The scale is 0 if there is none, or if there is one for each channel, which
   * kiln_program_describe lists. */
  float scale;
  int32_t zero_point;
  /* NULL, or the value of an input that may be left out, such as a detector's threshold. Such inputs come last. */
  const void* default_data;
} kiln_tensor_info;

/* Dense row-major data, which needs no alignment. `size` is in bytes, and must be the tensor's byte_size. */
typedef struct kiln_input {
  const void* data;
  size_t size;
} kiln_input;

typedef struct kiln_output {
  void* data;
  size_t size;
} kiln_output;

/* ---- Loading */

/* A .kiln file; a kmodel, which runs in the simulator; or, in libkiln, a stage file, which runs on the reference
 * evaluator. It never changes, so any number of threads may share it. */
typedef struct kiln_program kiln_program;

KILN_API kiln_error* kiln_program_load_file(const char* path, kiln_program** out_program);
KILN_API kiln_error* kiln_program_load_memory(const void* data, size_t size, kiln_program** out_program);
/* May use the bytes where they are, which it can if they start at a multiple of 64. `data` is retained: it must stay as
 * it is while the program or one of its sessions exists. */
KILN_API kiln_error* kiln_program_load_in_place(const void* data, size_t size, kiln_program** out_program);
/* 0 for NULL. */
KILN_API size_t kiln_program_get_input_count(const kiln_program* program);
KILN_API size_t kiln_program_get_output_count(const kiln_program* program);
KILN_API size_t kiln_program_get_step_count(const kiln_program* program);
KILN_API kiln_error* kiln_program_get_input(const kiln_program* program, size_t index, kiln_tensor_info* info);
KILN_API kiln_error* kiln_program_get_output(const kiln_program* program, size_t index, kiln_tensor_info* info);
/* The NetInfo, as `kiln info --json` prints it. */
KILN_API kiln_error* kiln_program_describe(const kiln_program* program, char** out_json);
/* The same network at other sizes: one for each entry of the NetInfo's "dimensions", in order. The two programs share
 * their weights, and either may be destroyed first. Since version 2. */
KILN_API kiln_error* kiln_program_specialize(const kiln_program* program, const int64_t* sizes, size_t count,
                                             kiln_program** out_program);
KILN_API void kiln_program_destroy(kiln_program* program);

/* ---- Running */

/* The working memory for runs of one program, and its state. One thread at a time may use it, so make one for each. */
typedef struct kiln_session kiln_session;

KILN_API kiln_error* kiln_session_create(const kiln_program* program, kiln_session** out_session);
/* An input that has a default takes it if the list ends before it, or if it is {NULL, 0}. With a .kiln file, a run
 * allocates nothing. */
KILN_API kiln_error* kiln_session_run(kiln_session* session, const kiln_input* inputs, size_t input_count,
                                      const kiln_output* outputs, size_t output_count);
/* A run of a .kiln file that also stores the time of each step, in the NetInfo's order. */
KILN_API kiln_error* kiln_session_profile(kiln_session* session, const kiln_input* inputs, size_t input_count,
                                          const kiln_output* outputs, size_t output_count, double* step_seconds,
                                          size_t step_count);
KILN_API void kiln_session_destroy(kiln_session* session);

/* ---- State: what a streaming network remembers from one run to the next. A run that fails leaves it as it was.
 * Since version 2. */

/* The bytes of a saved state: the tensors that the NetInfo lists under "state", end to end. 0 for NULL, or for none. */
KILN_API size_t kiln_program_get_state_size(const kiln_program* program);
/* Goes back to the state that a new session has. */
KILN_API kiln_error* kiln_session_reset_state(kiln_session* session);
/* `size` must be the program's state size. What is saved can be restored in any session of the same file. */
KILN_API kiln_error* kiln_session_save_state(const kiln_session* session, void* data, size_t size);
KILN_API kiln_error* kiln_session_restore_state(kiln_session* session, const void* data, size_t size);

/* ---- Threads within one run */

/* Any number of sessions may share one, on any threads. */
typedef struct kiln_thread_pool kiln_thread_pool;

/* Kiln's own threads. `threads` is from 1 to 256, and counts the one that calls kiln_session_run. The others spin for a
 * fraction of a millisecond after each task, and then sleep. */
KILN_API kiln_error* kiln_thread_pool_create(size_t threads, kiln_thread_pool** out_pool);

typedef void (*kiln_task)(void* task_data, size_t index);
/* Must call task(task_data, index) once for each index below `count`, on any threads and in any order, and return when
 * all have. Sessions that share the pool and run at once call it at once. */
typedef void (*kiln_parallel_for)(void* user_data, size_t count, kiln_task task, void* task_data);

/* The caller's own threads, of which `threads` can run at once. `user_data` may be NULL. It is retained: it must stay
 * valid while the pool or a session that was given it exists. */
KILN_API kiln_error* kiln_thread_pool_wrap(size_t threads, kiln_parallel_for parallel_for, void* user_data,
                                           kiln_thread_pool** out_pool);
KILN_API void kiln_thread_pool_destroy(kiln_thread_pool* pool);

/* Shares the larger steps of later runs among the pool's threads, with the same results. The session keeps the threads
 * even after `pool` is destroyed. NULL goes back to one thread. */
KILN_API kiln_error* kiln_session_set_thread_pool(kiln_session* session, const kiln_thread_pool* pool);

/* ---- Compiling */

/* Any number of compiles may share one, while nothing sets it. A setter that fails leaves it as it was. */
typedef struct kiln_options kiln_options;

KILN_API kiln_error* kiln_options_create(kiln_options** out_options);
/* `key` is an option of `kiln compile` without its dashes, such as "target" or "stop-after". A flag takes "true" or
 * "false". An option that may be repeated gains one more value. "output-name" stands for -o: it picks the target and
 * format, and names generated source, but nothing is written there. */
KILN_API kiln_error* kiln_options_set(kiln_options* options, const char* key, const char* value);
/* `json` is the text of a --config file. Its paths are relative to `directory`, or to the working one for NULL. */
KILN_API kiln_error* kiln_options_set_json(kiln_options* options, const char* json, const char* directory);
KILN_API void kiln_options_destroy(kiln_options* options);

typedef enum kiln_severity {
  KILN_SEVERITY_NOTE = 0,    /* Something to know, such as why a node left the accelerator. */
  KILN_SEVERITY_WARNING = 1, /* Something that is probably wrong. */
  KILN_SEVERITY_ERROR = 2    /* A reason why the compile is about to fail. Each node at fault has its own. */
} kiln_severity;

/* Valid until the callback returns. */
typedef struct kiln_diagnostic {
  size_t struct_size;
  kiln_severity severity;
  const char* message;
  const char* node; /* Its name in the model. Empty if the message is about no one node. */
  const char* json; /* All of the above on one line: {"severity":"note","message":"...","node":"..."} */
} kiln_diagnostic;

/* A calibration sample that is being read. Only the callback that is given it may use it, until it returns. */
typedef struct kiln_sample kiln_sample;

/* Copies the tensor for the model's next input, which is in the model's own layout. With a mean or deviation, an image
 * is uint8 pixels. `size` is in bytes. If this fails, so does the compile. */
KILN_API kiln_error* kiln_sample_add(kiln_sample* sample, kiln_dtype dtype, const int64_t* shape, size_t rank,
                                     const void* data, size_t size);

/* Zero it, and set `struct_size` and what you need. Callbacks are called only on the thread that compiles, one at a
 * time. They may call Kiln, and must return normally. */
typedef struct kiln_callbacks {
  size_t struct_size;
  void* user_data;
  /* `stage` is one that was reached, such as "optimized", or else "calibrating". `fraction` never falls, and ends at 1.
   */
  void (*on_progress)(void* user_data, const char* stage, double fraction);
  void (*on_diagnostic)(void* user_data, const kiln_diagnostic* diagnostic);
  /* Asked about every 10 ms, and after each on_progress. Anything but 0 ends the compile with KILN_ERROR_CANCELLED. */
  int (*is_cancelled)(void* user_data);
  /* Calibration samples, in place of the option "calibration". It calls kiln_sample_add once for each input and returns
   * 0, or returns anything else to cancel. It may be asked for an index again, and must then give the same sample. */
  int (*read_sample)(void* user_data, size_t index, kiln_sample* sample);
  size_t sample_count;
} kiln_callbacks;

/* What a compile gives. It never changes, so any number of threads may share it. */
typedef struct kiln_artifact kiln_artifact;

/* Compiles an ONNX, TFLite or Caffe model, or a stage file onward. `options` and `callbacks` may be NULL; the default
 * is the CPU in float. Any number of compiles may run at once. Only a model in a file may keep weights in other files.
 */
KILN_API kiln_error* kiln_compile_file(const char* path, const kiln_options* options, const kiln_callbacks* callbacks,
                                       kiln_artifact** out_artifact);
KILN_API kiln_error* kiln_compile_memory(const void* model, size_t size, const kiln_options* options,
                                         const kiln_callbacks* callbacks, kiln_artifact** out_artifact);

/* The bytes of the compiled file, which start at a multiple of 64. NULL and 0 for NULL. */
KILN_API const void* kiln_artifact_get_data(const kiln_artifact* artifact);
KILN_API size_t kiln_artifact_get_size(const kiln_artifact* artifact);

/* A file that goes beside the compiled one, such as the header of generated source. */
typedef struct kiln_companion {
  size_t struct_size; /* As in kiln_tensor_info. */
  const char* suffix; /* In place of the compiled file's own, such as ".h". */
  const void* data;
  size_t size;
} kiln_companion;

/* 0 for NULL. */
KILN_API size_t kiln_artifact_get_companion_count(const kiln_artifact* artifact);
KILN_API kiln_error* kiln_artifact_get_companion(const kiln_artifact* artifact, size_t index,
                                                 kiln_companion* companion);
/* Writes the file, and its companions beside it. A failure leaves no partial file, and keeps existing ones whole. */
KILN_API kiln_error* kiln_artifact_save(const kiln_artifact* artifact, const char* path);
/* The NetInfo, also of a file that cannot be loaded, such as generated source. */
KILN_API kiln_error* kiln_artifact_describe(const kiln_artifact* artifact, char** out_json);
/* What --report writes. `format` is "json" or "html". Where it can, this runs the network to time its steps. */
KILN_API kiln_error* kiln_artifact_report(const kiln_artifact* artifact, const char* format, char** out_text);
KILN_API void kiln_artifact_destroy(kiln_artifact* artifact);

/* The JSON schema of the options, with each one's help. */
KILN_API kiln_error* kiln_describe_options(char** out_json);
/* What `kiln targets` and `kiln operators` list. */
KILN_API kiln_error* kiln_describe_compiler(char** out_json);

/* ---- Pictures, arrays and data sets */

/* Files as a program's inputs, read as `kiln run` and `kiln eval` read them. Any number of threads may share it. */
typedef struct kiln_dataset kiln_dataset;

/* Takes a path for each input: an image, a .npy, a .bin or a folder tree of them. */
KILN_API kiln_error* kiln_dataset_open(const kiln_program* program, const char* const* paths, size_t path_count,
                                       kiln_dataset** out_dataset);
/* 0 for NULL. */
KILN_API size_t kiln_dataset_get_sample_count(const kiln_dataset* dataset);
/* Fills a buffer for each of the program's inputs. The list may end before those that have defaults. */
KILN_API kiln_error* kiln_dataset_read(const kiln_dataset* dataset, size_t index, const kiln_output* buffers,
                                       size_t buffer_count);
/* Stores each sample's class. `labels_path` is the file that --labels takes, or NULL to go by the folders' names. */
KILN_API kiln_error* kiln_dataset_read_labels(const kiln_dataset* dataset, const char* labels_path, int64_t* labels,
                                              size_t sample_count);
KILN_API void kiln_dataset_destroy(kiln_dataset* dataset);

/* A kmodel cannot hold every step, such as resizing a frame or decoding a detector. This gives a program that also does
 * those which the NetInfo leaves to the caller, as `kiln run` does. Since version 2. */
KILN_API kiln_error* kiln_program_add_caller_steps(const kiln_program* program, kiln_program** out_program);

/* ---- Comparing */

/* Runs two forms of one network on the same files, and tells layer by layer where they diverge, as `kiln compare
 * --json` does. `paths` is as for kiln_dataset_open, and its first sample is used. With state, all are run in a row,
 * and the last call is compared. */
KILN_API kiln_error* kiln_compare(const kiln_program* a, const kiln_program* b, const char* const* paths,
                                  size_t path_count, char** out_json);

#ifdef __cplusplus
}
#endif

#endif /* KILN_H_ */
