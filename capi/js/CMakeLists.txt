# libkiln as a WebAssembly module, and Emscripten's glue for it. src/glue.d.ts describes that to the binding.
set(header ${PROJECT_SOURCE_DIR}/capi/include/kiln.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(STRINGS ${header} functions REGEX "^KILN_API ")
list(TRANSFORM functions REPLACE "^[^(]* (kiln_[a-z_]+)\\(.*" "_\\1")
list(JOIN functions "," functions)

add_executable(kiln_wasm ${running} ${compiling})
set_target_properties(kiln_wasm PROPERTIES OUTPUT_NAME glue)
target_link_libraries(kiln_wasm PRIVATE kiln::compiler)
target_link_options(kiln_wasm PRIVATE --no-entry
  -O1 # More would run wasm-opt, and the one that conda-forge pairs with this Emscripten is too old for it.
  -sEXPORTED_FUNCTIONS=_malloc,_free,${functions}
  -sEXPORTED_RUNTIME_METHODS=FS,HEAPU8,HEAPU32,UTF8ToString,addFunction
  # The binding supplies the module, so this glue needs nothing of Node's, and bundlers find nothing to resolve.
  -sENVIRONMENT=web -sMODULARIZE -sEXPORT_ES6 -sINCOMING_MODULE_JS_API=instantiateWasm,locateFile -sDYNAMIC_EXECUTION=0
  -sFORCE_FILESYSTEM -sALLOW_TABLE_GROWTH -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB
  # With the stack first, an overflow traps, and cannot reach the data.
  -sSTACK_SIZE=2MB LINKER:--stack-first)
