option(TSRT_CUDA "Build the CUDA imaging kernels if a working nvcc is found" ON)

set(sources module.cpp cpu.cpp)
if(TSRT_CUDA)
  include(find_cuda.cmake)
endif()
if(cuda_works)
  enable_language(CUDA)
  list(APPEND sources cuda.cu)
endif()

tsrt_add_module(_imaging ${sources})
# Without this, GCC will not turn the kernels' comparisons into vector selects.
target_compile_options(_imaging PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-trapping-math>)
if(cuda_works)
  target_compile_definitions(_imaging PRIVATE TSRT_CUDA)
  # The static runtime opens the driver on first use, so the module loads where there is none.
  set_target_properties(_imaging PROPERTIES CUDA_RUNTIME_LIBRARY Static CUDA_STANDARD 17)
endif()
