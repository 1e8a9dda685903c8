find_package(benchmark REQUIRED)

add_executable(kiln_benchmarks benchmarks.cc)
target_link_libraries(kiln_benchmarks PRIVATE kiln::compiler benchmark::benchmark_main)
