# Each is a fuzzer under ./dev fuzz, and otherwise replays its findings.
function(anyccl_add_fuzzer name)
  add_executable(${name}_fuzzer entry.cpp ${name}_fuzzer.cpp ${ARGN})
  target_link_libraries(${name}_fuzzer PRIVATE anyccl_release)
  target_include_directories(${name}_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/include)
  if(ANYCCL_SANITIZE MATCHES "fuzzer-no-link")
    target_compile_definitions(${name}_fuzzer PRIVATE ANYCCL_LIBFUZZER)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
    return()
  endif()
  target_compile_options(${name}_fuzzer PRIVATE -O0)
  file(GLOB findings CONFIGURE_DEPENDS findings/${name}/*)
  add_test(NAME FuzzerFindings.${name} COMMAND ${name}_fuzzer ${findings})
endfunction()

anyccl_add_fuzzer(fatbin)
set(src ${PROJECT_SOURCE_DIR}/src)
anyccl_add_fuzzer(text ${src}/cli/status/diagnosis.cpp ${src}/cli/status/records.cpp
  ${src}/runtime/backends/hybrid/table.cpp)
