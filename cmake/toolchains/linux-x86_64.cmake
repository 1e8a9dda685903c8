# conda-forge's GCC 12, which must be on the PATH. It builds for glibc 2.17, and its code is smaller than Zig's.
set(CMAKE_C_COMPILER x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER x86_64-conda-linux-gnu-g++)
foreach(kind EXE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -static-libgcc -Wl,--gc-sections")
  set(CMAKE_${kind}_LINKER_FLAGS_RELEASE_INIT -s)
endforeach()
# The machine's gold folds identical functions, which saves 5% of the library.
string(APPEND CMAKE_SHARED_LINKER_FLAGS_INIT " -fuse-ld=gold -Wl,--icf=safe")
