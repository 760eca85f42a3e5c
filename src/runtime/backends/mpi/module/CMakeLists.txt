# Also a project of its own, to build the module for another MPI:
#   cmake -S src/runtime/backends/mpi/module -B build-mpich -DMPI_C_COMPILER=mpicc.mpich
cmake_minimum_required(VERSION 3.22)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(anyccl_mpi C CXX)
  find_package(MPI REQUIRED COMPONENTS C)
endif()

add_library(anyccl_mpi MODULE module.cpp)
target_compile_features(anyccl_mpi PRIVATE cxx_std_20)
target_compile_definitions(anyccl_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_compile_options(anyccl_mpi PRIVATE -fno-strict-aliasing)
target_include_directories(anyccl_mpi PRIVATE ../../../..)
target_link_libraries(anyccl_mpi PRIVATE MPI::MPI_C)
set_target_properties(anyccl_mpi PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/anyccl INSTALL_RPATH_USE_LINK_PATH ON)
