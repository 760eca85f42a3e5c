# Finds the shared libraries of the release tools, as the target anyccl_release_libraries. If one is missing, the tools
# are left out, and their commands tell the user to install ANYCCL_RELEASE_PACKAGES.

add_library(anyccl_release_libraries INTERFACE)
set(ANYCCL_RELEASE_PACKAGES "")
set(missing_packages "")

# A library that is marked LATE is not linked, because the command loads it on first use.
macro(anyccl_use_library library header debian_package)
  find_library(ANYCCL_${library}_LIBRARY ${library})
  find_path(ANYCCL_${library}_HEADERS ${header})
  list(APPEND ANYCCL_RELEASE_PACKAGES ${debian_package})
  if(ANYCCL_${library}_LIBRARY AND ANYCCL_${library}_HEADERS)
    if(NOT "${ARGN}" STREQUAL "LATE")
      target_link_libraries(anyccl_release_libraries INTERFACE ${ANYCCL_${library}_LIBRARY})
    endif()
    target_include_directories(anyccl_release_libraries SYSTEM INTERFACE ${ANYCCL_${library}_HEADERS})
  else()
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

anyccl_use_library(zstd zstd.h libzstd-dev)
anyccl_use_library(z zlib.h zlib1g-dev)
anyccl_use_library(crypto openssl/evp.h libssl-dev)
anyccl_use_library(Zydis Zydis/Disassembler.h libzydis-dev)  # That header came with version 4.
anyccl_use_library(tomlplusplus toml++/toml.h libtomlplusplus-dev)
anyccl_use_library(re2 re2/re2.h libre2-dev)
anyccl_use_library(pugixml pugixml.hpp libpugixml-dev)
anyccl_use_library(archive archive.h libarchive-dev LATE)
anyccl_use_library(curl curl/curl.h libcurl4-openssl-dev LATE)

list(JOIN ANYCCL_RELEASE_PACKAGES " " ANYCCL_RELEASE_PACKAGES)
if(missing_packages AND ANYCCL_RELEASE_TOOLS)
  list(JOIN missing_packages " " missing_packages)
  message(WARNING "Building without the release tools, which need ${missing_packages}")
  set(ANYCCL_RELEASE_TOOLS OFF)
endif()

# auditwheel copies only the libraries that some file links. This empty one links libarchive, and is then thrown away.
# libcurl stays the host's, which knows where the certificates are and gets the security updates.
if(ANYCCL_FOR_AUDITWHEEL)
  if(NOT ANYCCL_RELEASE_TOOLS)
    message(FATAL_ERROR "A self-contained wheel needs the release tools, and so ${ANYCCL_RELEASE_PACKAGES}")
  endif()
  file(CONFIGURE OUTPUT needs_archive.c CONTENT "typedef int nothing;\n")
  add_library(anyccl_needs_archive MODULE ${PROJECT_BINARY_DIR}/needs_archive.c)
  target_link_options(anyccl_needs_archive PRIVATE LINKER:--no-as-needed)
  target_link_libraries(anyccl_needs_archive PRIVATE ${ANYCCL_archive_LIBRARY})
  install(TARGETS anyccl_needs_archive DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
