target_sources(kiln_tests PRIVATE conformance_test.cc limits_test.cc onnx_test.cc operators_test.cc)
set_source_files_properties(conformance_test.cc TARGET_DIRECTORY kiln_tests PROPERTIES
  COMPILE_DEFINITIONS KILN_ONNX_PASSING_CASES="${CMAKE_CURRENT_SOURCE_DIR}/passing_cases.txt")
