cmake_minimum_required(VERSION 3.22)
# Use clang, because it can compile HIP without an installation of ROCm.
find_program(CMAKE_CXX_COMPILER NAMES clang++-19 clang++ REQUIRED)
set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type")
set(GPU_TARGETS gfx942 CACHE STRING "The GPUs to compile for")
project(tinyccl CXX)

add_library(tinyccl SHARED collectives.cpp hip_calls.cpp kernels.cpp version.cpp)
target_compile_features(tinyccl PRIVATE cxx_std_20)
list(TRANSFORM GPU_TARGETS PREPEND --offload-arch= OUTPUT_VARIABLE architectures)
set_source_files_properties(kernels.cpp PROPERTIES COMPILE_OPTIONS "-xhip;-nogpuinc;-nogpulib;${architectures}")
set_target_properties(tinyccl PROPERTIES OUTPUT_NAME rccl SOVERSION 1)
install(TARGETS tinyccl LIBRARY DESTINATION lib)
