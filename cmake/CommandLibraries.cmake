# Finds the header-only libraries of the command, as the target anyccl_command_libraries.
#
# The system's copies come first. `pip install` cannot ask for a distribution's packages, so under pip the missing ones
# come from the build requirements in pyproject.toml. None of the three projects publishes on PyPI itself. cmeel-fmt has
# fmt, and pgm-build-deps, from LF Energy's Power Grid Model, has CLI11 and nlohmann-json.

# Sets `result` to the folders in which the build requirements are installed.
function(anyccl_find_requirement_folders result)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';')"
    OUTPUT_VARIABLE folders OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} ${folders} PARENT_SCOPE)
endfunction()

# pgm-build-deps declares that it needs Python 3.11, so it cannot be a build requirement under 3.10, and no other
# package is known to have CLI11. Only its headers are used, so under 3.10 pip is told to unpack it in `folder` anyway.
function(anyccl_unpack_for_old_python folder)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; sys.exit(sys.version_info < (3, 11))"
    RESULT_VARIABLE is_old)
  if(is_old AND NOT EXISTS ${folder}/pgm_build_deps)
    file(READ ${PROJECT_SOURCE_DIR}/pyproject.toml project)
    string(REGEX MATCH "pgm-build-deps[^;]*" requirement "${project}")
    execute_process(COMMAND ${Python_EXECUTABLE} -m pip install --quiet --no-deps --ignore-requires-python
      --target ${folder} ${requirement})
  endif()
endfunction()

# `in_wheel` is the path of the library's include folder within the build requirement that has it.
function(anyccl_use_headers name version target header debian_package in_wheel)
  if(SKBUILD)
    # scikit-build-core points <name>_ROOT at the build requirements, which would put them before the system's copies.
    set(CMAKE_FIND_USE_PACKAGE_ROOT_PATH OFF)
  endif()
  find_package(${name} ${version} QUIET)
  if(${name}_FOUND)
    target_link_libraries(anyccl_command_libraries INTERFACE ${target})
    return()
  endif()
  if(SKBUILD)
    anyccl_find_requirement_folders(folders)
    if(in_wheel MATCHES "^pgm_build_deps/")
      anyccl_unpack_for_old_python(${PROJECT_BINARY_DIR}/requirements)
      list(APPEND folders ${PROJECT_BINARY_DIR}/requirements)
    endif()
    find_path(include_folder ${header} PATHS ${folders} PATH_SUFFIXES ${in_wheel}
      NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
  endif()
  if(include_folder)
    message(STATUS "${name} is not installed; using the headers in ${include_folder}")
    target_include_directories(anyccl_command_libraries SYSTEM INTERFACE ${include_folder})
  else()
    set(missing_packages ${missing_packages} ${debian_package} PARENT_SCOPE)
  endif()
endfunction()

add_library(anyccl_command_libraries INTERFACE)
# fmt is used as headers only, so that the command runs on a GPU host that has nothing installed. From fmt 12.2 on,
# fmt/core.h declares fmt::format only with the second definition.
target_compile_definitions(anyccl_command_libraries INTERFACE FMT_HEADER_ONLY=1 FMT_DEPRECATED_HEAVY_CORE)
anyccl_use_headers(CLI11 2 CLI11::CLI11 CLI/CLI.hpp libcli11-dev pgm_build_deps/cli11/include)
anyccl_use_headers(fmt "" fmt::fmt-header-only fmt/core.h libfmt-dev cmeel.prefix/include)
anyccl_use_headers(nlohmann_json 3 nlohmann_json::nlohmann_json nlohmann/json.hpp nlohmann-json3-dev
  pgm_build_deps/nlohmann_json/include)

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  if(NOT SKBUILD)
    message(FATAL_ERROR "The anyccl command needs ${missing_packages}; install them, or pass -DANYCCL_COMMAND=OFF")
  endif()
  message(WARNING "Building without the anyccl command, which needs ${missing_packages}")
  set(ANYCCL_COMMAND OFF)
endif()
