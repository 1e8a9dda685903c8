# Installs Kiln, builds examples/ on its own against that, and runs what results. The installed tree has no private headers,
# and its static libraries must keep their registrations.
function(run expected_output)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output ERROR_VARIABLE output RESULT_VARIABLE result)
  if(NOT result EQUAL 0 OR NOT output MATCHES "${expected_output}")
    message(FATAL_ERROR "${ARGN}\nexited with ${result}, and should print '${expected_output}':\n${output}")
  endif()
endfunction()

file(REMOVE_RECURSE ${WORK})
run("kiln.h" ${CMAKE_COMMAND} --install ${BUILD} --prefix ${WORK}/prefix)
run("Generating done" ${CMAKE_COMMAND} -S ${EXAMPLES} -B ${WORK}/build -G ${GENERATOR} -D CMAKE_PREFIX_PATH=${WORK}/prefix
    -D CMAKE_CXX_COMPILER=${CXX} -D CMAKE_C_FLAGS=${C_FLAGS} -D CMAKE_CXX_FLAGS=${CXX_FLAGS})
run("Linking" ${CMAKE_COMMAND} --build ${WORK}/build)

run("y = -1.5, 600" ${WORK}/build/kiln_example_custom_pass)
run("output 0:( -?[0-9]+\\.[0-9]+)+\n" ${WORK}/build/kiln_example_infer ${EXAMPLES}/demo/model.onnx)
run("cpu: .*k210: " ${WORK}/prefix/bin/kiln targets)
