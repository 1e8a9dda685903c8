target_sources(kiln_tests PRIVATE conformance_test.cc onnx_test.cc)
