# Visual Studio 2022, and Clang with its command line.

# The kernels' pragmas and attributes for GCC are only hints (4068, 5030). Narrowing is left to clang-tidy (4244, 4267),
# and 4996 is raised for standard functions such as getenv.
set(KILN_WARNINGS /W3 /wd4068 /wd5030 /wd4244 /wd4267 /wd4996)
set(KILN_NO_WARNINGS /w)

set(KILN_OPTIMIZE_size /O1)
set(KILN_OPTIMIZE_cold /O1)
set(KILN_OPTIMIZE_normal /O2)
set(KILN_OPTIMIZE_vectorized /O2)
set(KILN_OPTIMIZE_hot /O2)

# /fp:precise fuses no multiply-add. A unity file has more sections than the plain object format holds.
add_compile_options(/utf-8 /bigobj /fp:precise /Gy /Gw $<$<COMPILE_LANGUAGE:CXX>:/Zc:__cplusplus>
  $<$<COMPILE_LANG_AND_ID:CXX,MSVC>:/Zc:preprocessor>)

set(KILN_KERNEL_OPTIONS "")
set(KILN_SLOW_KERNEL_OPTIONS "")

set(KILN_ENABLE_avx2 /arch:AVX2)
set(KILN_ENABLE_avx512 /arch:AVX512)
set(KILN_ENABLE_avx512vnni /arch:AVX512 $<$<CXX_COMPILER_ID:Clang>:-mavx512vnni>)
