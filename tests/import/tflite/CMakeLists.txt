target_sources(kiln_tests PRIVATE tflite_graph_test.cc tflite_storage_test.cc tflite_test.cc)
