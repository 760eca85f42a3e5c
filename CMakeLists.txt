cmake_minimum_required(VERSION 3.22)
project(anyccl VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Collectives through one API on NCCL, RCCL and CPUs")

option(ANYCCL_COMMAND "Build the anyccl command (needs the headers of CLI11, fmt and nlohmann-json)" ON)
option(ANYCCL_RELEASE_TOOLS "Build the release tools, which link shared libraries of the distribution" ON)
option(ANYCCL_MPI "Build the MPI module, if MPI is found" ON)
option(ANYCCL_TESTS "Build the tests" OFF)
option(ANYCCL_BENCHMARKS "Build the benchmarks against other libraries" OFF)
option(ANYCCL_WERROR "Treat compiler warnings as errors" OFF)
set(ANYCCL_SANITIZE "" CACHE STRING "Value for -fsanitize, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/CompilerOptions.cmake)
find_package(Threads REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# A build tree can be copied to another machine.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_subdirectory(src/base)
add_subdirectory(src/runtime)
if(ANYCCL_COMMAND)
  add_subdirectory(src/cli)
endif()
if(ANYCCL_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
if(ANYCCL_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()

include(cmake/Install.cmake)
