# The kernels unroll what they need to. At -O3 the rest unrolls too, which only makes them larger and slower to build.
# No exception passes through them, so they need no unwind tables.
kiln_add_layer(kernels SOURCES portable.cc typed.cc
  OPTIMIZE -O2 -ftree-vectorize -fno-exceptions -fno-asynchronous-unwind-tables)
# C++17, so that their text also suits the older compilers of firmware projects. Each file is an instruction set.
set_target_properties(kiln_kernels PROPERTIES CXX_STANDARD 17 UNITY_BUILD OFF)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(kiln_kernels PRIVATE avx2.cc avx512.cc)
  # Here only processors without AVX2 take the portable path, so it is built for size.
  set_source_files_properties(portable.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
  set_source_files_properties(avx2.cc PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  # GCC 12's own intrinsics set off the warning. VNNI is written as assembly, so that it appears nowhere else.
  set_source_files_properties(avx512.cc PROPERTIES COMPILE_OPTIONS
    "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mfma;-Wno-uninitialized")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_sources(kiln_kernels PRIVATE neon.cc)
  target_compile_options(kiln_kernels PRIVATE -Wno-psabi)  # No vector crosses an interface.
  set_source_files_properties(neon.cc PROPERTIES COMPILE_OPTIONS "-march=armv8.2-a+dotprod")
endif()
