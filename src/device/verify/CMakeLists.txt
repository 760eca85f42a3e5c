# The target anyccl_verify_device checks that nvcc compiles all of device.hpp, for GPUs without and with multimem.
file(GLOB wheel_folders ${ANYCCL_NVIDIA_WHEELS}/nvidia/*)
find_program(ANYCCL_NVCC nvcc HINTS ${wheel_folders} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
find_path(ANYCCL_NCCL_HEADERS nccl_device.h HINTS ${wheel_folders} ${NCCL_ROOT} ENV NCCL_ROOT PATHS /usr/local/cuda
  PATH_SUFFIXES include)
if(NOT ANYCCL_NVCC)
  message(STATUS "Skipping the target anyccl_verify_device: no nvcc found")
  return()
endif()

set(outputs "")
function(anyccl_verify_with_nvcc name)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/every_function.cu)
  add_custom_command(OUTPUT ${output}
    COMMAND ${ANYCCL_NVCC} -std=c++17 -Werror=all-warnings -I${PROJECT_SOURCE_DIR}/include ${ARGN} -MD -MF ${output}.d
      -c ${source} -o ${output}
    DEPENDS ${source} DEPFILE ${output}.d COMMENT "Verifying device.hpp with nvcc, ${name}" VERBATIM)
  set(outputs ${outputs} ${output} PARENT_SCOPE)
endfunction()

anyccl_verify_with_nvcc(alone -arch=sm_80)
if(ANYCCL_NCCL_HEADERS)
  anyccl_verify_with_nvcc(with_nccl -arch=sm_90 -DWITH_NCCL -isystem ${ANYCCL_NCCL_HEADERS})
else()
  message(STATUS "anyccl_verify_device will skip NCCL's device types: no nccl_device.h (NCCL 2.28) found; set NCCL_ROOT")
endif()
add_custom_target(anyccl_verify_device DEPENDS ${outputs})
