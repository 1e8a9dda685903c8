kiln_add_model(fashion
  MODEL ../demo/model.onnx
  OPTIONS --normalize 0to1 --calibration ../demo/calibration --optimize memory)

add_executable(kiln_example_source classify.cc)
target_link_libraries(kiln_example_source PRIVATE fashion)
