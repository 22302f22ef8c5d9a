# libFuzzer programs, which tools/fuzz builds and runs.
add_library(fuzz_harness OBJECT harness.c mutator.c)
target_link_libraries(fuzz_harness PUBLIC memlab_runtime)
add_custom_target(fuzzers)

function(add_fuzzer name)
  add_executable(fuzz_${name} ${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_harness memlab_runtime ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(fuzzers fuzz_${name})
endfunction()

add_fuzzer(lua memlab_process memlab_modules memlab_bindings ${LUAJIT_ARCHIVE})
set_target_properties(fuzz_lua PROPERTIES ENABLE_EXPORTS ON) # For the C module that Penlight loads.
add_fuzzer(options)
add_fuzzer(recording)
add_fuzzer(units)
