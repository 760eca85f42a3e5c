# The header-only libraries of the command, as the target anyccl_command_libraries.
#
# `pip install` cannot ask for a distribution's packages. So when it builds us, those that are missing are unpacked in
# the build folder: from apt's sources if there are any, and else from their projects' releases.

function(anyccl_unpack_with_apt package folder)
  find_program(ANYCCL_APT_GET apt-get)
  if(NOT ANYCCL_APT_GET)
    return()
  endif()
  # With lists of our own, since the system's may be absent or stale, and only root can renew them.
  set(state ${PROJECT_BINARY_DIR}/downloads/apt)
  set(apt ${ANYCCL_APT_GET} -qq -o Dir::State::Lists=${state} -o Dir::Cache=${state} -o Debug::NoLocking=1)
  if(NOT EXISTS ${state})
    file(MAKE_DIRECTORY ${state}/partial)
    execute_process(COMMAND ${apt} -o APT::Sandbox::User=root update TIMEOUT 120 ERROR_QUIET)
  endif()
  execute_process(COMMAND ${apt} download ${package} WORKING_DIRECTORY ${folder} TIMEOUT 120 ERROR_QUIET)
  file(GLOB archive ${folder}/*.deb)
  if(archive)
    execute_process(COMMAND dpkg-deb --extract ${archive} ${folder})
  endif()
endfunction()

function(anyccl_unpack_release url sha256 folder)
  # A checksum among the download's arguments would make a missing network fatal.
  file(DOWNLOAD ${url} ${folder}/release.tar STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 30 TIMEOUT 120)
  if(status MATCHES "^0;")
    file(SHA256 ${folder}/release.tar actual)
    if(NOT actual STREQUAL sha256)
      message(FATAL_ERROR "${url} has the SHA-256 ${actual}, but ${sha256} was expected")
    endif()
    file(ARCHIVE_EXTRACT INPUT ${folder}/release.tar DESTINATION ${folder})
  endif()
endfunction()

function(anyccl_use_headers name version target header debian_package url sha256)
  find_package(${name} ${version} QUIET)
  if(${name}_FOUND)
    target_link_libraries(anyccl_command_libraries INTERFACE ${target})
    return()
  endif()
  if(SKBUILD)
    message(STATUS "${name} is not installed; downloading its headers into the build folder")
    set(folder ${PROJECT_BINARY_DIR}/downloads/${name})
    file(MAKE_DIRECTORY ${folder})
    anyccl_unpack_with_apt(${debian_package} ${folder})
    if(NOT EXISTS ${folder}/usr/include/${header})
      anyccl_unpack_release(${url} ${sha256} ${folder})
    endif()
    file(GLOB include_folder ${folder}/*/include)
  endif()
  if(include_folder)
    target_include_directories(anyccl_command_libraries SYSTEM INTERFACE ${include_folder})
  else()
    set(missing_packages ${missing_packages} ${debian_package} PARENT_SCOPE)
  endif()
endfunction()

add_library(anyccl_command_libraries INTERFACE)
# fmt as headers, so that the command runs on a GPU host that has nothing installed.
target_compile_definitions(anyccl_command_libraries INTERFACE FMT_HEADER_ONLY=1)
anyccl_use_headers(CLI11 2 CLI11::CLI11 CLI/CLI.hpp libcli11-dev
  https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
  f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
anyccl_use_headers(fmt "" fmt::fmt-header-only fmt/core.h libfmt-dev
  https://github.com/fmtlib/fmt/archive/refs/tags/10.2.1.tar.gz
  1250e4cc58bf06ee631567523f48848dc4596133e163f02615c97f78bab6c811)
anyccl_use_headers(nlohmann_json 3 nlohmann_json::nlohmann_json nlohmann/json.hpp nlohmann-json3-dev
  https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
  d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d)

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  if(NOT SKBUILD)
    message(FATAL_ERROR "The anyccl command needs ${missing_packages}; install them, or pass -DANYCCL_COMMAND=OFF")
  endif()
  message(WARNING "Building without the anyccl command, which needs ${missing_packages}")
  set(ANYCCL_COMMAND OFF)
endif()
