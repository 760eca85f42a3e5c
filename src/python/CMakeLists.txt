find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS array.cpp communicator.cpp faults.cpp gpu_waiters.cpp
  heap.cpp interpreter.cpp module.cpp segments.cpp transport.cpp)
anyccl_compile_by_folder(_native)
target_compile_options(nanobind-static PRIVATE -w)
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_native PRIVATE anyccl)

if(SKBUILD)
  set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS _native DESTINATION .)
  return()
endif()

# Links to the sources make the package importable with PYTHONPATH=build/python, without installing it.
set(package ${PROJECT_BINARY_DIR}/python/anyccl)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/anyccl/*.py)
foreach(entry IN LISTS entries ITEMS ${PROJECT_SOURCE_DIR}/python/anyccl/torch ${PROJECT_SOURCE_DIR}/python/anyccl/triton
    ${PROJECT_SOURCE_DIR}/python/anyccl/vllm ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()
