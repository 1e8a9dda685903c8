target_sources(kiln_tests PRIVATE tflite_test.cc)
