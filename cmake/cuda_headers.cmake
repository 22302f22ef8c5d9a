# Defines the target cuda_headers if there is a CUDA Toolkit of 12.2 or later, and HAS_CUPTI_13.
# Only headers are needed: the driver and CUPTI are loaded when memlab runs.
find_program(NVCC nvcc)
file(REAL_PATH "${NVCC}" nvcc_path)
cmake_path(GET nvcc_path PARENT_PATH nvcc_folder)
find_path(CUDA_INCLUDE_DIR cudaTypedefs.h
          HINTS ENV CUDA_HOME ${nvcc_folder}/.. /usr/local/cuda PATH_SUFFIXES include)
if(NOT CUDA_INCLUDE_DIR)
  message(STATUS "No CUDA Toolkit was found, so the cuda backend is left out")
  return()
endif()

file(STRINGS ${CUDA_INCLUDE_DIR}/cuda.h cuda_version REGEX "^#define CUDA_VERSION ")
string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
if(cuda_version LESS 12020)
  message(STATUS "The CUDA Toolkit is older than 12.2, so the cuda backend is left out")
  return()
endif()

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDA_INCLUDE_DIR})

find_path(CUPTI_INCLUDE_DIR cupti.h
          HINTS ${CUDA_INCLUDE_DIR} ${CUDA_INCLUDE_DIR}/../extras/CUPTI/include NO_DEFAULT_PATH)
if(CUPTI_INCLUDE_DIR AND cuda_version MATCHES "^13")
  set(HAS_CUPTI_13 ON)
  target_include_directories(cuda_headers SYSTEM INTERFACE ${CUPTI_INCLUDE_DIR})
endif()
