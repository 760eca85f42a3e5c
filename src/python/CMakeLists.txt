find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS array.cpp communicator.cpp faults.cpp gpu_waiters.cpp
  heap.cpp interpreter.cpp module.cpp requests.cpp segments.cpp torch_bridge.cpp torch_threads.cpp
  transport.cpp)
anyccl_compile_by_folder(_native)
target_compile_options(nanobind-static PRIVATE -w)
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/python/anyccl/torch)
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
    ${PROJECT_SOURCE_DIR}/python/anyccl/vllm ${PROJECT_SOURCE_DIR}/include ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}
    ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()
# PyTorch finds these two as it would in an installation.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/anyccl_autoload ${PROJECT_BINARY_DIR}/python/anyccl_autoload SYMBOLIC)
set(metadata ${PROJECT_BINARY_DIR}/python/anyccl_autoload-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Name: anyccl-autoload\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch.backends]\nanyccl = anyccl_autoload:register\n")

# Users compile the adapter for their own PyTorch. This target only gives clang-tidy and editors a command for it.
set(ANYCCL_TORCH_HEADERS "" CACHE PATH "PyTorch's include folder, for checking the adapter")
if(ANYCCL_TORCH_HEADERS)
  add_library(anyccl_adapter OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/python/anyccl/torch/adapter/adapter.cpp)
  target_include_directories(anyccl_adapter SYSTEM PRIVATE
    ${ANYCCL_TORCH_HEADERS} ${ANYCCL_TORCH_HEADERS}/torch/csrc/api/include)
  target_link_libraries(anyccl_adapter PRIVATE anyccl Python::Module)
endif()
