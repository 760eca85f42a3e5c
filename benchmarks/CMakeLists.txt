find_package(MPI REQUIRED COMPONENTS C)
find_package(CLI11 2 REQUIRED)

function(anyccl_add_benchmark name)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE anyccl_cli CLI11::CLI11 ${ARGN})
  target_compile_definitions(${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endfunction()

anyccl_add_benchmark(versus_mpi MPI::MPI_C)
anyccl_add_benchmark(startup MPI::MPI_C)
anyccl_add_benchmark(vendor_overhead)
anyccl_add_benchmark(versus_nccl)
anyccl_add_benchmark(scale)
