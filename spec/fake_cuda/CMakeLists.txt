# Each library has the real one's name and a folder of its own, for LD_LIBRARY_PATH to select.
function(add_fake target name version)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${target})
  target_include_directories(${target} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE cuda_headers Threads::Threads)
  # Threads and the check at exit must outlive a dlclose.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
endfunction()

add_fake(fake_cuda cuda 1
         calls.c cards.c contexts.c copies.c device_memory.c errors.c events.c host_memory.c
         managed_memory.c memory.c modules.c ptx_decode.c ptx_run.c resources.c streams.c symbols.c
         verdict.c virtual_memory.c)
# GCC 12's LeakSanitizer can crash on the dynamic thread-local storage of a loaded library.
target_compile_options(fake_cuda PRIVATE -ftls-model=initial-exec)

add_fake(fake_cupti cupti 13 cupti.c)
target_link_libraries(fake_cupti PRIVATE fake_cuda)

pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
add_executable(fake_cuda_test self_test.c)
target_link_libraries(fake_cuda_test PRIVATE fake_cuda fake_cupti cuda_headers PkgConfig::cmocka)
cmake_path(SET kernels NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../runtime/backend/cuda/kernels.ptx)
target_compile_definitions(fake_cuda_test PRIVATE KERNELS_PATH="${kernels}")
add_dependencies(c_tests fake_cuda_test)
add_test(NAME fake_cuda COMMAND fake_cuda_test)
set_tests_properties(fake_cuda PROPERTIES TIMEOUT 300 LABELS threads)
