/* Kiln's C interface: compile an ONNX or TFLite model, load the result, and run it.
 *
 * Errors     A function that can fail returns NULL, or an error that the caller passes to kiln_error_destroy. A failed
 *            call leaves nothing else to clean up. Nothing here prints, exits, aborts or throws.
 * Ownership  What a function stores through an `out_` parameter is the caller's, to pass to its kiln_*_destroy, which
 *            accepts NULL. No argument is retained unless that is stated.
 * Threads    Calls that take a handle as const may run at the same time. Any other call needs the handle to itself.
 * Text       UTF-8, ending in a zero byte.
 */
#ifndef KILN_H_
#define KILN_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __GNUC__
#define KILN_API __attribute__((visibility("default")))
#else
#define KILN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, such as "0.1.0". */
KILN_API const char* kiln_version(void);

/* ---- Errors */

typedef struct kiln_error kiln_error;

typedef enum kiln_error_code {
  KILN_OK = 0,
  KILN_ERROR_USAGE = 1,       /* An argument or option is wrong. */
  KILN_ERROR_FILE = 2,        /* A file cannot be read or written. */
  KILN_ERROR_INVALID = 3,     /* A model, compiled file or sample is damaged. */
  KILN_ERROR_UNSUPPORTED = 4, /* It is valid, but Kiln or the target cannot handle it. */
  KILN_ERROR_TOO_LARGE = 5,   /* It does not fit a memory or a limit, or the host is out of memory. */
  KILN_ERROR_INTERNAL = 6     /* A fault in Kiln. */
} kiln_error_code;

/* KILN_OK for NULL. */
KILN_API kiln_error_code kiln_error_get_code(const kiln_error* error);
/* Names the file or node, the cause and the way out. It lives as long as the error, and is empty for NULL. */
KILN_API const char* kiln_error_get_message(const kiln_error* error);
KILN_API void kiln_error_destroy(kiln_error* error);

/* ---- Compiling */

typedef struct kiln_options kiln_options;
typedef struct kiln_artifact kiln_artifact;

KILN_API kiln_error* kiln_options_create(kiln_options** out_options);
/* `key` is an option of `kiln compile` without its dashes, such as "target". A flag takes "true" or "false". */
KILN_API kiln_error* kiln_options_set(kiln_options* options, const char* key, const char* value);
KILN_API void kiln_options_destroy(kiln_options* options);

/* `options` may be NULL, which compiles for the CPU in float. */
KILN_API kiln_error* kiln_compile_file(const char* path, const kiln_options* options, kiln_artifact** out_artifact);
KILN_API kiln_error* kiln_compile_memory(const void* model, size_t size, const kiln_options* options,
                                         kiln_artifact** out_artifact);

/* The bytes of the compiled file. They live as long as the artifact. NULL and 0 for NULL. */
KILN_API const void* kiln_artifact_get_data(const kiln_artifact* artifact);
KILN_API size_t kiln_artifact_get_size(const kiln_artifact* artifact);
/* A failure leaves no partial file, and keeps an existing one whole. */
KILN_API kiln_error* kiln_artifact_save(const kiln_artifact* artifact, const char* path);
KILN_API void kiln_artifact_destroy(kiln_artifact* artifact);

/* ---- Loading */

/* A .kiln file, or a kmodel, which runs in the simulator. */
typedef struct kiln_program kiln_program;

typedef enum kiln_dtype {
  KILN_FLOAT32 = 0,
  KILN_UINT8 = 1,
  KILN_INT8 = 2,
  KILN_INT16 = 3,
  KILN_INT32 = 4,
  KILN_INT64 = 5,
  KILN_BOOL = 6 /* One byte, 0 or 1. */
} kiln_dtype;

/* The pointers live as long as the program. */
typedef struct kiln_tensor_info {
  size_t struct_size; /* The caller sets this to sizeof(kiln_tensor_info), so that fields can be added. */
  const char* name;
  const int64_t* shape;
  size_t rank;
  size_t byte_size;
  kiln_dtype dtype;
} kiln_tensor_info;

KILN_API kiln_error* kiln_program_load_file(const char* path, kiln_program** out_program);
KILN_API kiln_error* kiln_program_load_memory(const void* data, size_t size, kiln_program** out_program);
/* 0 for NULL. */
KILN_API size_t kiln_program_get_input_count(const kiln_program* program);
KILN_API size_t kiln_program_get_output_count(const kiln_program* program);
KILN_API kiln_error* kiln_program_get_input(const kiln_program* program, size_t index, kiln_tensor_info* info);
KILN_API kiln_error* kiln_program_get_output(const kiln_program* program, size_t index, kiln_tensor_info* info);
/* What `kiln info --json` prints. It lives as long as the program, and is NULL for NULL. */
KILN_API const char* kiln_program_get_info_json(const kiln_program* program);
KILN_API void kiln_program_destroy(kiln_program* program);

/* ---- Running */

/* The working memory for runs of one program. It stays valid after the program is destroyed. */
typedef struct kiln_session kiln_session;

/* Dense row-major data, which needs no alignment. `size` is in bytes, and must be the tensor's byte_size. */
typedef struct kiln_input {
  const void* data;
  size_t size;
} kiln_input;

typedef struct kiln_output {
  void* data;
  size_t size;
} kiln_output;

KILN_API kiln_error* kiln_session_create(const kiln_program* program, kiln_session** out_session);
KILN_API kiln_error* kiln_session_run(kiln_session* session, const kiln_input* inputs, size_t input_count,
                                      const kiln_output* outputs, size_t output_count);
KILN_API void kiln_session_destroy(kiln_session* session);

/* ---- Threads within one run */

typedef struct kiln_thread_pool kiln_thread_pool;

/* Kiln's own threads. `threads` is from 1 to 256, and counts the one that calls kiln_session_run. The others spin for a
 * fraction of a millisecond after each task, and then sleep. */
KILN_API kiln_error* kiln_thread_pool_create(size_t threads, kiln_thread_pool** out_pool);

typedef void (*kiln_task)(void* task_data, size_t index);
/* Must call task(task_data, index) once for each index below `count`, on any threads and in any order, and return when
 * all have. Sessions that share the pool and run at once call it at once. */
typedef void (*kiln_parallel_for)(void* user_data, size_t count, kiln_task task, void* task_data);

/* The caller's own threads, of which `threads` can run at once. `user_data` is retained: it must stay valid while the
 * pool or a session that was given it exists. */
KILN_API kiln_error* kiln_thread_pool_wrap(size_t threads, kiln_parallel_for parallel_for, void* user_data,
                                           kiln_thread_pool** out_pool);
KILN_API void kiln_thread_pool_destroy(kiln_thread_pool* pool);

/* Shares the larger steps of later runs among the pool's threads, with the same results. The session keeps the threads
 * even after `pool` is destroyed. Any number of sessions may share a pool. NULL goes back to one thread. */
KILN_API kiln_error* kiln_session_set_thread_pool(kiln_session* session, const kiln_thread_pool* pool);

#ifdef __cplusplus
}
#endif

#endif /* KILN_H_ */
