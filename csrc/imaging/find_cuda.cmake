# Sets cuda_works if nvcc can build the kernels, and chooses their architectures.
#
# A failure in enable_language or in the build would stop the whole install, so a separate project
# compiles and links the real source first, for one architecture.

find_program(TSRT_NVCC NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc
  PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
if(NOT TSRT_NVCC)
  message(STATUS "tsrt: no nvcc found; imaging on a GPU will use PyTorch operators")
  return()
endif()

# Machine code for each generation that this nvcc knows, which also runs on that generation's later
# chips, and PTX for the newest, which runs on chips still to come.
if(CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS})
  set(architectures ${CMAKE_CUDA_ARCHITECTURES})
  if(NOT architectures)
    set(architectures $ENV{CUDAARCHS})
  endif()
else()
  execute_process(COMMAND ${TSRT_NVCC} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
  foreach(architecture 75 80 90 100 120)
    if(known MATCHES "sm_${architecture}([^0-9]|$)")
      list(APPEND architectures ${architecture}-real)
      set(newest ${architecture})
    endif()
  endforeach()
  list(APPEND architectures ${newest}-virtual)
endif()
list(GET architectures -1 probed)

set(probe ${CMAKE_CURRENT_BINARY_DIR}/cuda-probe)
file(WRITE ${probe}/CMakeLists.txt "
cmake_minimum_required(VERSION 3.24)
project(probe LANGUAGES CXX CUDA)
add_library(probe MODULE \"${CMAKE_CURRENT_LIST_DIR}/cuda.cu\")
target_include_directories(probe PRIVATE \"${PROJECT_SOURCE_DIR}/csrc\")
set_target_properties(probe PROPERTIES CUDA_RUNTIME_LIBRARY Static CUDA_STANDARD 17)
")
execute_process(
  COMMAND ${CMAKE_COMMAND} -S ${probe} -B ${probe}/build -G ${CMAKE_GENERATOR}
    -DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
    -DCMAKE_CUDA_COMPILER=${TSRT_NVCC} -DCMAKE_CUDA_ARCHITECTURES=${probed}
    -DCMAKE_CUDA_HOST_COMPILER=${CMAKE_CUDA_HOST_COMPILER} "-DCMAKE_CUDA_FLAGS=${CMAKE_CUDA_FLAGS}"
  RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log)
if(NOT failed)
  execute_process(COMMAND ${CMAKE_COMMAND} --build ${probe}/build
    RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log)
endif()
if(failed)
  message(WARNING "tsrt: ${TSRT_NVCC} cannot build the CUDA kernels, so imaging on a GPU will use "
    "PyTorch operators. To choose another nvcc, set CUDACXX.\n${log}")
  return()
endif()

message(STATUS "tsrt: building CUDA kernels for ${architectures}")
set(CMAKE_CUDA_COMPILER ${TSRT_NVCC})
set(CMAKE_CUDA_ARCHITECTURES ${architectures})
set(cuda_works TRUE)
