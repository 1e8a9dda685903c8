add_executable(kiln_benchmarks compiler.cc layers.cc multiply_add.cc)
set_source_files_properties(multiply_add.cc PROPERTIES COMPILE_OPTIONS $<IF:$<BOOL:${MSVC}>,/fp:contract,-ffp-contract=fast>)
target_include_directories(kiln_benchmarks PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_link_libraries(kiln_benchmarks PRIVATE kiln::compiler benchmark::benchmark_main)
