# Zig's Clang, which brings each system's C library and links libc++ statically. `zig` must be on the PATH. The file that
# includes this one sets CMAKE_SYSTEM_NAME, CMAKE_SYSTEM_PROCESSOR and `target`.

# CMake wants each tool to be one program. Zig adds debug information, traps and frame pointers, unless told.
set(folder ${CMAKE_BINARY_DIR}/zig)
if(DEFINED KILN_ZIG_FOLDER) # In a try_compile.
  set(folder ${KILN_ZIG_FOLDER})
endif()
set(KILN_ZIG_FOLDER ${folder})
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES KILN_ZIG_FOLDER)
find_program(KILN_ZIG zig REQUIRED)
foreach(tool cc c++ ar ranlib)
  set(options "")
  if(tool MATCHES "^c")
    set(options "-target ${target} -g0 -fno-sanitize=undefined -fomit-frame-pointer")
    if(target MATCHES "^x86_64")
      string(APPEND options " -mevex512") # Or what asks for AVX-512 gets it without its 512-bit registers.
    endif()
  endif()
  file(CONFIGURE OUTPUT ${folder}/${tool} CONTENT "#!/bin/sh\nexec '${KILN_ZIG}' ${tool} ${options} \"$@\"\n")
  file(CHMOD ${folder}/${tool} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endforeach()
set(CMAKE_C_COMPILER ${folder}/cc)
set(CMAKE_CXX_COMPILER ${folder}/c++)
set(CMAKE_AR ${folder}/ar CACHE FILEPATH "")
set(CMAKE_RANLIB ${folder}/ranlib CACHE FILEPATH "")
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_RELEASE_INIT -s)
endforeach()

set(KILN_CCACHE "" CACHE FILEPATH "Zig has a cache of its own")
set(KILN_ENABLE_neon -mcpu=generic+v8_2a+dotprod)

# Its linker driver has no --push-state, and takes these only through -Wl.
set(CMAKE_CXX_LINK_LIBRARY_USING_WHOLE_ARCHIVE -Wl,--whole-archive <LINK_ITEM> -Wl,--no-whole-archive)
set(CMAKE_CXX_LINK_LIBRARY_USING_WHOLE_ARCHIVE_SUPPORTED TRUE)

if(target MATCHES "macos")
  set(CMAKE_CXX_LINK_LIBRARY_USING_WHOLE_ARCHIVE -Wl,-force_load,<LIB_ITEM>)
  # CMake learns of @rpath only by asking a Mac for its version, and has no install_name_tool here.
  set(CMAKE_SHARED_LIBRARY_RUNTIME_C_FLAG -Wl,-rpath,)
  set(CMAKE_INSTALL_NAME_DIR @rpath)
  set(CMAKE_BUILD_WITH_INSTALL_NAME_DIR ON)
endif()
