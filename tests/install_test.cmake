# Installs Kiln, moves it, builds examples/ on its own against that, and runs what results. The installed tree has no private headers,
# and its static libraries must keep their registrations.
function(run expected_output)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output ERROR_VARIABLE output RESULT_VARIABLE result)
  if(NOT result EQUAL 0 OR NOT output MATCHES "${expected_output}")
    message(FATAL_ERROR "${ARGN}\nexited with ${result}, and should print '${expected_output}':\n${output}")
  endif()
endfunction()

file(REMOVE_RECURSE ${WORK})
run("kiln.h" ${CMAKE_COMMAND} --install ${BUILD} --prefix ${WORK}/installed)
file(RENAME ${WORK}/installed ${WORK}/prefix)
run("Generating done" ${CMAKE_COMMAND} -S ${EXAMPLES} -B ${WORK}/build -G ${GENERATOR} -D CMAKE_PREFIX_PATH=${WORK}/prefix
    -D CMAKE_CXX_COMPILER=${CXX} -D CMAKE_C_FLAGS=${C_FLAGS} -D CMAKE_CXX_FLAGS=${CXX_FLAGS})
run("Linking" ${CMAKE_COMMAND} --build ${WORK}/build)

run("y = -1.5, 600" ${WORK}/build/kiln_example_custom_pass)
run("output 0:( -?[0-9]+\\.[0-9]+)+\n" ${WORK}/build/kiln_example_infer ${EXAMPLES}/demo/model.onnx)
run("cpu: .*k210: " ${WORK}/prefix/bin/kiln targets)
run("class 1," ${WORK}/build/source/kiln_example_source)

set(wake_word ${EXAMPLES}/wake_word)
run("state" ${WORK}/prefix/bin/kiln compile ${wake_word}/model.onnx --state history=next_history --state memory=next_memory
    -o ${WORK}/wake_word.kiln)
run("^heard it at 1.[89][0-9] s\n$" ${WORK}/build/wake_word/kiln_example_listen ${WORK}/wake_word.kiln INPUT_FILE ${wake_word}/clip.pcm)
run("^heard it at 1.[89][0-9] s\n$" ${WORK}/build/wake_word/kiln_example_listen_source INPUT_FILE ${wake_word}/clip.pcm)

file(GLOB_RECURSE library ${WORK}/prefix/libkiln.so.1)
run("cancelled.*compiled.*cancelled.*compiled"
    ${WORK}/build/kiln_example_plugin_host ${library} ${EXAMPLES}/demo/model.onnx ${EXAMPLES}/demo/calibration)

set(ember ${WORK}/build/custom_target/ember)
run("cpu +conv2d.*ember +" ${ember} compile ${EXAMPLES}/demo/model.onnx --normalize 0to1 -o ${WORK}/net.ember)
run("largest:\n +0 " ${ember} run ${WORK}/net.ember ${EXAMPLES}/demo/test/0/0019.png)
run("ember +[a-z.]+ [^\n]* dense_tanh " ${ember} compile ${EXAMPLES}/custom_target/perceptron.onnx -o ${WORK}/fused.ember)
run("ember" ${ember} check --target ember)
run("output 0:" ${ember}_infer ${EXAMPLES}/demo/model.onnx)
