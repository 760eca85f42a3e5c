find_package(GTest REQUIRED)
include(GoogleTest)
add_subdirectory(support)

function(anyccl_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} anyccl_test_support GTest::gtest_main)
  # Optimising the tests themselves costs more time than it saves.
  target_compile_options(${name} PRIVATE -O1)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES PROPERTIES TIMEOUT 900)
endfunction()

# Through the public API alone.
anyccl_add_tests(conformance_tests
  SOURCES
    runtime/conformance/checker.cpp
    runtime/conformance/collectives_test.cpp
  LIBRARIES anyccl)
