# Builds lib/kernels: one translation unit for each instruction set, and the lists that C++ needs of sets and kernels.
set(KILN_ARCHITECTURE "${CMAKE_SYSTEM_PROCESSOR}")
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(KILN_ARCHITECTURE "${CMAKE_OSX_ARCHITECTURES}")
endif()
string(REGEX REPLACE "^AMD64$" "x86_64" KILN_ARCHITECTURE "${KILN_ARCHITECTURE}")
string(REGEX REPLACE "^(arm64|ARM64)$" "aarch64" KILN_ARCHITECTURE "${KILN_ARCHITECTURE}")

# kiln_add_kernel_source(<file> <option>...)
#
# The kernels unroll what they need to. At -O3 the rest unrolls too, which only makes them larger and slower to build.
function(kiln_add_kernel_source file)
  target_sources(kiln_kernels PRIVATE ${file})
  set(options ${KILN_KERNEL_OPTIONS} ${ARGN})
  set_source_files_properties(${file} PROPERTIES COMPILE_OPTIONS "${options}" SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# kiln_add_instruction_set(<name> [ON <architecture>] [NEEDS <feature>...] [OPTIONS <option>...])
#
# It runs only on a processor that has the features, as lib/kernels/processor.h names them. KILN_ENABLE_<name>, which
# is in compilers/, turns them on.
function(kiln_add_instruction_set name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "ON" "NEEDS;OPTIONS")
  set(KILN_VECTOR_INCLUDES "#include \"kernels/isa/${name}.h\"\n${KILN_VECTOR_INCLUDES}" PARENT_SCOPE)
  if(NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/isa/${name}.cc OR (ARG_ON AND NOT ARG_ON STREQUAL KILN_ARCHITECTURE))
    return()
  endif()
  kiln_add_kernel_source(isa/${name}.cc ${KILN_ENABLE_${name}} ${ARG_OPTIONS})
  list(TRANSFORM ARG_NEEDS PREPEND "ThisProcessor().")
  list(JOIN ARG_NEEDS " && " is_usable)
  if(NOT is_usable)
    set(is_usable true)
  endif()
  set(KILN_INSTRUCTION_SETS "${KILN_INSTRUCTION_SETS}KILN_INSTRUCTION_SET(${name}, ${is_usable})\n" PARENT_SCOPE)
endfunction()

# definitions/layer_norm.h defines LayerNorm. isa/all.h has the slowest set first, so the last KILN_VECTOR is the best.
function(kiln_write_kernel_lists)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/definitions definitions/*.h)
  foreach(file IN LISTS files)
    string(APPEND KERNEL_INCLUDES "#include \"kernels/definitions/${file}\"\n")
    cmake_path(GET file STEM name)
    string(REPLACE "_" ";" words ${name})
    set(type "")
    foreach(word IN LISTS words)
      string(SUBSTRING ${word} 0 1 initial)
      string(TOUPPER ${initial} initial)
      string(SUBSTRING ${word} 1 -1 rest)
      string(APPEND type ${initial}${rest})
    endforeach()
    list(APPEND KERNEL_TYPES ${type})
  endforeach()
  list(JOIN KERNEL_TYPES ", " KERNEL_TYPES)

  set(folder ${PROJECT_BINARY_DIR}/generated/kernels)
  configure_file(all.h.in ${folder}/all.h @ONLY)
  file(CONFIGURE OUTPUT ${folder}/isa/all.h CONTENT "${KILN_VECTOR_INCLUDES}")
  file(CONFIGURE OUTPUT ${folder}/instruction_sets.inc CONTENT "${KILN_INSTRUCTION_SETS}")
endfunction()
