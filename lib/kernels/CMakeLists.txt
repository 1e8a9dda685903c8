include(${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake)

kiln_add_layer(kernels SOURCES bound_kernel.cc OPTIMIZE vectorized FOR_SIZE fields.cc instruction_sets.cc kernel.cc processor.cc)
kiln_add_kernel_source(scalar.cc ${KILN_SLOW_KERNEL_OPTIONS})

# The instruction sets, fastest first. Each has isa/NAME.h and, if the runtime has a path of its name, isa/NAME.cc.
set(avx512 avx512f avx512bw avx512dq avx512vl fma)
kiln_add_instruction_set(avx512vnni ON x86_64 NEEDS ${avx512} avx512vnni)
kiln_add_instruction_set(avx512 ON x86_64 NEEDS ${avx512})
kiln_add_instruction_set(avx2 ON x86_64 NEEDS avx2 fma f16c)
kiln_add_instruction_set(sse2)
kiln_add_instruction_set(neon ON aarch64 NEEDS dotprod)
kiln_add_instruction_set(simd128)
if(KILN_ARCHITECTURE STREQUAL "x86_64") # Here only processors without AVX2 take this path.
  kiln_add_instruction_set(portable OPTIONS $<$<CONFIG:Release>:${KILN_OPTIMIZE_size}> ${KILN_SLOW_KERNEL_OPTIONS})
else()
  kiln_add_instruction_set(portable)
endif()

kiln_write_kernel_lists()
