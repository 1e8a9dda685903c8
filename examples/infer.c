/* Compiles a model and runs it once, through the C ABI.
 *
 *   kiln_example_infer MODEL [INPUT.bin]
 *
 * The input is the raw bytes of the model's only input, or zeros. It prints the start of each float output.
 */
#include <stdio.h>
#include <stdlib.h>

#include <kiln.h>

#ifndef TARGET
#define TARGET "cpu"
#endif

static void check(kiln_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "error: %s\n", kiln_error_get_message(error));
  kiln_error_destroy(error);
  exit(EXIT_FAILURE);
}

static void* allocate(size_t count, size_t size) {
  void* memory = calloc(count + 1, size);
  if (memory == NULL) exit(EXIT_FAILURE);
  return memory;
}

static void read_exactly(const char* path, void* data, size_t size) {
  FILE* file = fopen(path, "rb");
  if (file == NULL || fread(data, 1, size, file) != size || fgetc(file) != EOF) {
    fprintf(stderr, "error: %s must be a file of %zu bytes\n", path, size);
    exit(EXIT_FAILURE);
  }
  fclose(file);
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    fprintf(stderr, "usage: %s MODEL [INPUT.bin]\n", argv[0]);
    return 2;
  }

  /* Compile. The artifact's bytes are a .kiln file, which kiln_artifact_save would write. */
  kiln_options* options = NULL;
  kiln_artifact* artifact = NULL;
  check(kiln_options_create(&options));
  check(kiln_options_set(options, "target", TARGET));
  check(kiln_compile_file(argv[1], options, NULL, &artifact));
  kiln_options_destroy(options);

  /* Load. */
  kiln_program* program = NULL;
  kiln_session* session = NULL;
  check(kiln_program_load_memory(kiln_artifact_get_data(artifact), kiln_artifact_get_size(artifact), &program));
  kiln_artifact_destroy(artifact);
  check(kiln_session_create(program, &session));

  /* Run, on buffers of the sizes that the program states. */
  kiln_tensor_info info = {.struct_size = sizeof(info)};
  check(kiln_program_get_input(program, 0, &info));
  void* input_data = allocate(info.byte_size, 1);
  if (argc == 3) read_exactly(argv[2], input_data, info.byte_size);
  const kiln_input input = {input_data, info.byte_size};

  const size_t output_count = kiln_program_get_output_count(program);
  kiln_output* outputs = allocate(output_count, sizeof(kiln_output));
  for (size_t i = 0; i < output_count; ++i) {
    check(kiln_program_get_output(program, i, &info));
    outputs[i] = (kiln_output){allocate(info.byte_size, 1), info.byte_size};
  }
  check(kiln_session_run(session, &input, 1, outputs, output_count));

  for (size_t i = 0; i < output_count; ++i) {
    check(kiln_program_get_output(program, i, &info));
    const float* values = outputs[i].data;
    printf("output %zu:", i);
    for (size_t k = 0; info.dtype == KILN_FLOAT32 && k < 10 && k < info.byte_size / sizeof(float); ++k)
      printf(" %.3f", values[k]);
    printf("\n");
    free(outputs[i].data);
  }

  free(outputs);
  free(input_data);
  kiln_session_destroy(session);
  kiln_program_destroy(program);
  return EXIT_SUCCESS;
}
