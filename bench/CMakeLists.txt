set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(memlab_bench bench.c bookkeeping.c bounce.c churn.c paging.c scaling.c scopes.c
                            sections.c)
target_link_libraries(memlab_bench PRIVATE memlab_runtime)

# It links the shared library, as a user's program does, so that no call is inlined into its loops.
add_executable(memlab_client bench.c churn.c client.c plain_trace.c player.c scopes.c)
target_link_libraries(memlab_client PRIVATE libmemlab)

add_executable(memlab_stopwatch stopwatch.c)
