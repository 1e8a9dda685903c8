add_executable(kiln_example_listen listen.c)
target_link_libraries(kiln_example_listen PRIVATE kiln::shared_runtime)

kiln_add_model(wake_word MODEL model.onnx OPTIONS --state history=next_history --state memory=next_memory)
add_executable(kiln_example_listen_source listen_source.c)
set_target_properties(kiln_example_listen_source PROPERTIES C_STANDARD 11)
target_link_libraries(kiln_example_listen_source PRIVATE wake_word)
