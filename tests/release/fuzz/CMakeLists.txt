# Under ./dev fuzz each program is a fuzzer. In other builds it replays the inputs in findings/.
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
  if(findings)
    add_test(NAME FuzzerFindings.${name} COMMAND ${name}_fuzzer ${findings})
  else()
    # There is nothing to replay, so only `./dev test asan` checks that it still builds.
    set_target_properties(${name}_fuzzer PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()

anyccl_add_fuzzer(fatbin)
set(src ${PROJECT_SOURCE_DIR}/src)
anyccl_add_fuzzer(text ${src}/cli/status/diagnosis.cpp ${src}/cli/status/records.cpp
  ${src}/runtime/backends/direct/tuning.cpp ${src}/runtime/backends/hybrid/table.cpp ${src}/runtime/core/json_text.cpp)
