set(tflite_sources tflite/importer.cc tflite/operators.cc)
