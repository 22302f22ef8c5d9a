pkg_check_modules(yajl REQUIRED IMPORTED_TARGET yajl)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
find_library(CSV_LIBRARY csv REQUIRED)
find_library(UNISTRING_LIBRARY unistring REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
if(NOT TARGET cuda_headers)
  list(FILTER sources EXCLUDE REGEX "/backend/cuda/[^/]*$")
elseif(HAS_CUPTI_13)
  list(FILTER sources EXCLUDE REGEX "/no_(cuda|cupti)\\.c$")
else()
  list(FILTER sources EXCLUDE REGEX "/(no_cuda|cupti)\\.c$")
endif()

# The executable, tests and benchmarks link these objects, and may use the internal headers.
add_library(memlab_runtime OBJECT ${sources})
target_include_directories(memlab_runtime PUBLIC include .)
# Vectors made of neighbouring fields wait for the separate stores that last wrote those.
target_compile_options(memlab_runtime PRIVATE -fno-tree-slp-vectorize)
target_link_libraries(memlab_runtime PUBLIC Threads::Threads PkgConfig::yajl PkgConfig::zlib
                      ${CSV_LIBRARY} ${UNISTRING_LIBRARY} m ${CMAKE_DL_LIBS})

if(TARGET cuda_headers)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS backend/cuda/kernels.ptx)
  file(READ backend/cuda/kernels.ptx kernels HEX)
  string(REGEX REPLACE "(..)" "0x\\1," kernels ${kernels})
  file(CONFIGURE OUTPUT kernels.ptx.inc CONTENT "${kernels}\n")
  target_include_directories(memlab_runtime PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(memlab_runtime PRIVATE cuda_headers)
endif()

# What a C program links.
add_library(libmemlab SHARED)
target_link_libraries(libmemlab PRIVATE memlab_runtime PUBLIC $<BUILD_INTERFACE:Threads::Threads>)
target_include_directories(libmemlab INTERFACE
                           $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
set_target_properties(libmemlab PROPERTIES
  OUTPUT_NAME memlab
  EXPORT_NAME memlab
  VERSION ${PROJECT_VERSION}
  SOVERSION 0
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Threads run its destructors when they exit, so it must outlive a dlclose.
target_link_options(libmemlab PRIVATE -Wl,-z,nodelete)
