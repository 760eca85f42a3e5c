add_library(anyccl_release STATIC
  artifact/folder.cpp
  binary/archive.cpp
  binary/compression.cpp
  binary/elf.cpp
  binary/elf_editor.cpp
  binary/mapped_file.cpp
  fatbin/bundle.cpp
  fatbin/code.cpp
  fatbin/compare/compare.cpp
  fatbin/compare/constant_layout.cpp
  fatbin/compare/contents.cpp
  fatbin/compare/image.cpp
  fatbin/compare/instruction.cpp
  fatbin/compare/lockstep.cpp
  fatbin/compare/names.cpp
  fatbin/container.cpp
  fatbin/databases.cpp
  fatbin/host_rewrite.cpp
  fatbin/inventory.cpp
  fatbin/kpack.cpp
  fatbin/prune.cpp
  fatbin/split.cpp
  fatbin/wrappers.cpp)
target_link_libraries(anyccl_release PUBLIC anyccl_base anyccl_command_libraries PRIVATE anyccl_release_libraries)

# For ./dev fuzz.
if(ANYCCL_SANITIZE MATCHES "fuzzer-no-link")
  add_executable(fatbin_fuzzer ${PROJECT_SOURCE_DIR}/tests/release/fuzz/fatbin_fuzzer.cpp)
  target_compile_definitions(fatbin_fuzzer PRIVATE ANYCCL_LIBFUZZER)
  target_link_options(fatbin_fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fatbin_fuzzer PRIVATE anyccl_release)
endif()
