# GCC, and Clang with GCC's command line.

# Designated initialisers leave most fields at their defaults on purpose.
set(KILN_WARNINGS -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers)
set(KILN_NO_WARNINGS -w)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # When optimising, GCC 12 raises these falsely inside std::optional, std::string and std::vector.
  list(APPEND KILN_WARNINGS -Wno-maybe-uninitialized -Wno-restrict -Wno-stringop-overflow -Wno-array-bounds)
  set(KILN_OPTIMIZE_cold -O1)
else()
  # Clang raises this inside libstdc++ 12's own std::stable_sort.
  list(APPEND KILN_WARNINGS -Wno-deprecated-declarations)
  set(KILN_OPTIMIZE_cold -Os)
endif()

set(KILN_OPTIMIZE_size -Os)
set(KILN_OPTIMIZE_normal -O2)
set(KILN_OPTIMIZE_vectorized -O2 -ftree-vectorize)
set(KILN_OPTIMIZE_hot -O3)
if(KILN_SMALL)
  set(KILN_OPTIMIZE_cold -Os)
  set(KILN_OPTIMIZE_normal -Os)
endif()

# So that the linker can leave out of the runtime-only library what only the compiler calls.
add_compile_options(-ffunction-sections -fdata-sections)
# A fused multiply-add rounds once, so only kernels that ask for one by name may use it.
add_compile_options(-ffp-contract=off)

# No vector crosses an interface. -fno-exceptions saves unwind tables, but is only for the slow paths: with it,
# GCC 12 makes the inner loops of convolutions longer.
set(KILN_KERNEL_OPTIONS -Wno-psabi)
if(NOT WIN32) # Its ABI needs them for every function.
  list(APPEND KILN_KERNEL_OPTIONS -fno-asynchronous-unwind-tables)
endif()
set(KILN_SLOW_KERNEL_OPTIONS -fno-exceptions)
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-Wa,-mbig-obj -Wa,-muse-unaligned-vector-move -DKILN_SPILLS_UNALIGNED) # See isa/x86.h.
endif()

# With -fipa-ra, GCC 12 takes a call to have cleared the vectors' upper halves, and leaves out vzeroupper. Each switch
# between SSE and AVX code is then slow, as in a loop over sqrtf, in later steps and in the host.
set(keep_vzeroupper $<$<CXX_COMPILER_ID:GNU>:-fno-ipa-ra>)
set(KILN_ENABLE_avx2 -mavx2 -mfma -mf16c ${keep_vzeroupper})
set(KILN_ENABLE_avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma ${keep_vzeroupper})
set(KILN_ENABLE_avx512vnni ${KILN_ENABLE_avx512} -mavx512vnni)
if(APPLE) # There every Arm processor has it.
  set(KILN_ENABLE_neon "")
elseif(NOT DEFINED KILN_ENABLE_neon) # A toolchain file may spell it otherwise.
  set(KILN_ENABLE_neon -march=armv8.2-a+dotprod)
endif()
