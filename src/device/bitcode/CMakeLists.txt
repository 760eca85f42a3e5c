set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/anyccl)
set(manifest ${folder}/bitcode.json)
# Sanitizers do not apply to device code, so a sanitized build would only make the same files again.
if(NOT ANYCCL_CLANG_VERSION OR ANYCCL_SANITIZE)
  file(REMOVE ${manifest})
  return()
endif()

include(${PROJECT_SOURCE_DIR}/cmake/NvidiaArchitectures.cmake)
anyccl_nvidia_bitcode_targets(nvidia_targets)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.cpp)
set(files "")
file(MAKE_DIRECTORY ${folder})

foreach(target IN LISTS nvidia_targets)
  set(text ${CMAKE_CURRENT_BINARY_DIR}/${target}.ll)
  set(file ${folder}/anyccl_device_${target}.bc)
  anyccl_compile_for_device(${text} ${exports} ${ANYCCL_NVIDIA_FLAGS} --cuda-gpu-arch=${target} -emit-llvm -S
    -DANYCCL_DEVICE_NVSHMEM -DANYCCL_HAS_MULTIMEM=true)
  add_custom_command(OUTPUT ${file}
    COMMAND ${CMAKE_COMMAND} -DCLANG=${ANYCCL_CLANG} -DINPUT=${text} -DOUTPUT=${file}
      -P ${CMAKE_CURRENT_SOURCE_DIR}/AssembleForNvidia.cmake
    DEPENDS ${text} AssembleForNvidia.cmake VERBATIM)
  list(APPEND files ${file})
endforeach()

# Triton chooses the version of the code object, and the link fails if the bitcode names another.
set(any_code_object "")
if(ANYCCL_CLANG_VERSION GREATER 14)
  set(any_code_object -Xclang -mcode-object-version=none)
endif()
foreach(target IN LISTS ANYCCL_AMD_BITCODE_TARGETS)
  set(file ${folder}/anyccl_device_${target}.bc)
  # Without -fgpu-rdc, clang drops functions that no kernel calls.
  anyccl_compile_for_device(${file} ${exports} ${ANYCCL_AMD_BITCODE_FLAGS} --offload-arch=${target} -fgpu-rdc
    -emit-llvm -c ${any_code_object})
  list(APPEND files ${file})
endforeach()

add_custom_command(OUTPUT ${manifest}
  COMMAND ${CMAKE_COMMAND} -DEXPORTS=${exports} -DLLVM=${ANYCCL_CLANG_VERSION} "-DFILES=${files}" -DOUTPUT=${manifest}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/WriteManifest.cmake
  DEPENDS ${files} ${exports} WriteManifest.cmake VERBATIM)
add_custom_target(anyccl_bitcode ALL DEPENDS ${manifest})
install(FILES ${files} ${manifest} DESTINATION ${CMAKE_INSTALL_LIBDIR}/anyccl COMPONENT bitcode)
