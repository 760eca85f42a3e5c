# Finds the clang that builds device code. Sets ANYCCL_CLANG_VERSION, to 0 if there is none, and ANYCCL_AMD_TARGETS.

set(ANYCCL_AMD_ARCHITECTURES gfx90a gfx942 gfx950 CACHE STRING "AMD GPUs to build device code for, where clang knows them")
option(ANYCCL_DEVICE_CODE "Build GPU kernels and bitcode, if clang 14 or later is found" ON)

function(anyccl_clang_major clang result)
  execute_process(COMMAND ${clang} -dumpversion OUTPUT_VARIABLE version ERROR_QUIET)
  string(REGEX MATCH "^[0-9]+" major "${version}")
  if(NOT major)
    set(major 0)
  endif()
  set(${result} ${major} PARENT_SCOPE)
endfunction()

# Triton cannot read the bitcode of an LLVM newer than its own, so old versions that know gfx942 come first.
function(anyccl_find_clang)
  set(names clang++-19 clang++-20 clang++-18 clang++-21 clang++-17 clang++ clang++-22 clang++-16 clang++-15 clang++-14)
  foreach(root IN ITEMS "${LLVM_ROOT}" "$ENV{LLVM_ROOT}" "")
    foreach(name IN LISTS names)
      unset(candidate)
      if(root)
        find_program(candidate ${name} PATHS ${root}/bin ${root} NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
      endif()
      if(NOT root AND NOT LLVM_ROOT AND "$ENV{LLVM_ROOT}" STREQUAL "")
        find_program(candidate ${name} PATHS /opt/rocm/llvm/bin NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
      endif()
      if(candidate)
        anyccl_clang_major(${candidate} major)
        if(major GREATER_EQUAL 14)
          set(ANYCCL_CLANG ${candidate} CACHE FILEPATH "The clang++ that builds device code" FORCE)
          return()
        endif()
      endif()
    endforeach()
  endforeach()
endfunction()

set(ANYCCL_CLANG_VERSION 0)
set(ANYCCL_AMD_TARGETS "")
if(NOT ANYCCL_DEVICE_CODE)
  return()
endif()
if(NOT ANYCCL_CLANG)
  anyccl_find_clang()
endif()
if(ANYCCL_CLANG)
  anyccl_clang_major(${ANYCCL_CLANG} ANYCCL_CLANG_VERSION)
endif()
if(ANYCCL_CLANG_VERSION LESS 14)
  set(ANYCCL_CLANG_VERSION 0)
  message(WARNING "No clang 14 or later found: skipping the bitcode for Triton and the kernels of the `direct` back "
    "end. All else is built. To have them, install clang-19 and lld-19, or set LLVM_ROOT.")
  return()
endif()

set(ANYCCL_DEVICE_FLAGS -std=c++17 -O3 -ffreestanding -ffp-contract=off -fno-exceptions --cuda-device-only
  -Wall -Wextra -Wconversion -Wno-unknown-cuda-version -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src)
if(ANYCCL_WERROR)
  list(APPEND ANYCCL_DEVICE_FLAGS -Werror)
endif()
# --cuda-path points nowhere, so that the PTX version does not depend on a toolkit that happens to be installed. Without
# a toolkit clang asks for PTX 4.2, which clang 22 and later refuse for our GPUs, so that feature is turned off.
set(ANYCCL_NVIDIA_FLAGS -x cuda -nocudainc -nocudalib --cuda-path=/nonexistent -Xclang -target-feature -Xclang -ptx42)
set(ANYCCL_AMD_FLAGS -x hip -nogpuinc -nogpulib --no-gpu-bundle-output)

foreach(architecture IN LISTS ANYCCL_AMD_ARCHITECTURES)
  execute_process(COMMAND ${ANYCCL_CLANG} ${ANYCCL_AMD_FLAGS} --cuda-device-only --offload-arch=${architecture}
    -fsyntax-only /dev/null RESULT_VARIABLE unknown OUTPUT_QUIET ERROR_QUIET)
  if(unknown)
    message(STATUS "Skipping device code for ${architecture}, which clang ${ANYCCL_CLANG_VERSION} does not know")
  else()
    list(APPEND ANYCCL_AMD_TARGETS ${architecture})
  endif()
endforeach()

# anyccl_compile_for_device(OUTPUT SOURCE FLAG...) compiles SOURCE as device code, and does so again whenever a header
# that it includes changes.
function(anyccl_compile_for_device output source)
  cmake_path(GET output FILENAME name)
  # These flags go straight to the front end, because the driver of clang 22 ignores -MF for device code.
  set(dependencies -dependency-file ${CMAKE_CURRENT_BINARY_DIR}/${name}.d -MT)
  string(REPLACE " " "\\ " escaped_output "${output}")
  list(APPEND dependencies "${escaped_output}")
  list(TRANSFORM dependencies PREPEND "-Xclang;")
  add_custom_command(OUTPUT ${output}
    COMMAND ${ANYCCL_CLANG} ${ANYCCL_DEVICE_FLAGS} ${ARGN} ${dependencies} ${source} -o ${output}
    DEPENDS ${source} DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/${name}.d COMMENT "Building device code ${name}" VERBATIM)
endfunction()
