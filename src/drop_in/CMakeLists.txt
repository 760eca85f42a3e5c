include(CheckLinkerFlag)

set(folder ${PROJECT_BINARY_DIR}/lib/anyccl)

# Gives a library no exports but those that its version script names.
function(anyccl_export_only target script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${script} LINKER:-z,nodelete
    LINKER:-Bsymbolic-functions)
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${script})
endfunction()

# Linking against this empty library leaves room for the real one's path in the drop-in. See placeholders.hpp.
string(REPEAT "_" 4096 padding)
string(SUBSTRING "this-library-loads-only-under-anyccl-exec${padding}" 0 4095 placeholder)
file(CONFIGURE OUTPUT empty.c CONTENT "typedef int nothing;\n")
add_library(anyccl_placeholder SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
target_link_options(anyccl_placeholder PRIVATE LINKER:-soname,${placeholder})
set_target_properties(anyccl_placeholder PROPERTIES NO_SONAME ON LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(anyccl_drop_in OBJECT
  library/calls.cpp
  library/communicator.cpp
  library/creation.cpp
  library/exported_calls.cpp
  library/exported_lifecycle.cpp
  library/faults.cpp
  library/libraries.cpp
  library/report.cpp
  library/roll_call.cpp)
anyccl_compile_by_folder(anyccl_drop_in)
target_include_directories(anyccl_drop_in PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(anyccl_drop_in PUBLIC anyccl_base)

# The two differ only in their sonames. A copy hides the functions that its real library lacks.
foreach(soname IN ITEMS libnccl.so.2 librccl.so.1)
  string(SUBSTRING ${soname} 3 4 product)
  set(target anyccl_drop_in_${product})
  add_library(${target} SHARED)
  target_link_libraries(${target} PRIVATE anyccl_drop_in)
  target_link_options(${target} PRIVATE
    LINKER:--push-state,--no-as-needed,$<TARGET_FILE:anyccl_placeholder>,--pop-state)
  add_dependencies(${target} anyccl_placeholder)
  anyccl_export_only(${target} library/exports.map)
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${soname} SUFFIX "" LIBRARY_OUTPUT_DIRECTORY ${folder}/drop-in)
  install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR}/anyccl/drop-in)
endforeach()

add_library(anyccl_preload MODULE preload/copy.cpp preload/elf_file.cpp preload/preload.cpp preload/search.cpp)
target_include_directories(anyccl_preload PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(anyccl_preload PRIVATE anyccl_base)
add_dependencies(anyccl_preload anyccl anyccl_drop_in_nccl anyccl_drop_in_rccl)
anyccl_export_only(anyccl_preload preload/exports.map)
set_target_properties(anyccl_preload PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
# Its dlopen must end in a tail call in every kind of build.
set_source_files_properties(preload/preload.cpp PROPERTIES COMPILE_OPTIONS "-O2;-foptimize-sibling-calls")
# It enters every process of a job, some of which bring a C++ runtime of their own.
check_linker_flag(CXX -static-libstdc++ ANYCCL_HAS_STATIC_LIBSTDCXX)
if(ANYCCL_HAS_STATIC_LIBSTDCXX AND NOT ANYCCL_SANITIZE)
  target_link_options(anyccl_preload PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections)
endif()
install(TARGETS anyccl_preload DESTINATION ${CMAKE_INSTALL_LIBDIR}/anyccl)
