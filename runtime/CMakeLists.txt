pkg_check_modules(yajl REQUIRED IMPORTED_TARGET yajl)
find_library(UNISTRING_LIBRARY unistring REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)

# The executable, tests and benchmarks link these objects, and may use the internal headers.
add_library(memlab_runtime OBJECT ${sources})
target_include_directories(memlab_runtime PUBLIC include .)
target_link_libraries(memlab_runtime PUBLIC Threads::Threads PkgConfig::yajl ${UNISTRING_LIBRARY})

# What a C program links.
add_library(libmemlab SHARED)
target_link_libraries(libmemlab PRIVATE memlab_runtime PUBLIC Threads::Threads)
target_include_directories(libmemlab INTERFACE include)
set_target_properties(libmemlab PROPERTIES
  OUTPUT_NAME memlab
  VERSION ${PROJECT_VERSION}
  SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Threads run its destructors when they exit, so it must outlive a dlclose.
target_link_options(libmemlab PRIVATE -Wl,-z,nodelete)
