add_executable(memlab_bench bench.c bookkeeping.c bounce.c churn.c paging.c scaling.c scopes.c)
target_link_libraries(memlab_bench PRIVATE memlab_runtime)
set_target_properties(memlab_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
