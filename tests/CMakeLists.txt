if(CMAKE_CROSSCOMPILING)
  # The distribution has GoogleTest's libraries for the host only, but its sources too.
  set(INSTALL_GTEST OFF)
  add_subdirectory(/usr/src/googletest googletest EXCLUDE_FROM_ALL)
  foreach(library gtest gtest_main gmock)
    target_compile_options(${library} PRIVATE -w)
    if(NOT TARGET GTest::${library})
      add_library(GTest::${library} ALIAS ${library})
    endif()
  endforeach()
else()
  find_package(GTest REQUIRED)
endif()
include(GoogleTest)
add_subdirectory(support)
add_subdirectory(models)

function(anyccl_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} anyccl_test_support GTest::gtest_main)
  set_target_properties(${name} PROPERTIES ENABLE_EXPORTS ON) # The sanitizers look their hooks up by name.
  anyccl_compile_by_folder(${name})
  # Optimising the tests themselves costs more time than it saves.
  target_compile_options(${name} PRIVATE -O1)
  # sanitizers.cmake leaves these programs uninstrumented under the address sanitizer.
  set_property(GLOBAL APPEND PROPERTY ANYCCL_TEST_PROGRAMS ${name})
  # The label lets ./dev run the tests of only those programs that it has built.
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES TIMEOUT 300 LABELS ${name})
endfunction()

# These files hold the code of the product's C++ and device headers, so the address sanitizer does instrument them.
if(ANYCCL_SANITIZE MATCHES "address")
  set_source_files_properties(device/fake_network.cpp device/kernels.cpp device/primitives_test.cpp runtime/cpp_api_test.cpp
    PROPERTIES COMPILE_OPTIONS "-fsanitize=${ANYCCL_SANITIZE};-fno-sanitize-recover=all;-fno-omit-frame-pointer;-Og;-g1")
endif()
# This one is compiled alone in every build, so that the unit with the rest of its folder is the same in all builds.
set_source_files_properties(runtime/cpp_api_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(anyccl_checker STATIC runtime/conformance/capabilities.cpp runtime/conformance/checker.cpp)
anyccl_compile_by_folder(anyccl_checker)
target_link_libraries(anyccl_checker PUBLIC anyccl_test_support anyccl)

# These tests use only the public API.
anyccl_add_tests(api_tests
  SOURCES
    runtime/conformance/api_test.cpp
    runtime/conformance/collectives_test.cpp
    runtime/conformance/one_thread_test.cpp
    runtime/cpp_api_test.cpp
    runtime/faults/creation_test.cpp
    runtime/faults/cross_host_test.cpp
    runtime/faults/descriptors_test.cpp
    runtime/faults/faults_test.cpp
    runtime/faults/liveness_test.cpp
    runtime/faults/nested_calls_test.cpp
    runtime/faults/setup_calls_test.cpp
    runtime/faults/signatures_test.cpp
    runtime/faults/soak_test.cpp
    runtime/limits_test.cpp
    runtime/mailbox_test.cpp
    runtime/ordered_test.cpp
    runtime/requests_test.cpp
    runtime/rendezvous_test.cpp
    runtime/shm_test.cpp
    runtime/submit_test.cpp
    runtime/transport_test.cpp
    runtime/vendor_test.cpp
  LIBRARIES anyccl_checker)

# These test symmetric memory, the device API, and the back ends that have kernels.
anyccl_add_tests(device_tests
  SOURCES
    device/fake_network.cpp
    device/kernels.cpp
    device/mixed_routes_test.cpp
    device/primitives_test.cpp
    device/queued_faults_test.cpp
    runtime/direct_test.cpp
    runtime/gpu_program_test.cpp
    runtime/heap_test.cpp
    runtime/hybrid_test.cpp
    runtime/links_test.cpp
    runtime/norm_test.cpp
    runtime/vendor_setup_test.cpp
  LIBRARIES anyccl)
target_compile_definitions(device_tests PRIVATE ANYCCL_DEVICE_NVSHMEM STORED_FORMATS="${CMAKE_CURRENT_SOURCE_DIR}/stored")

anyccl_add_tests(unit_tests
  SOURCES
    runtime/arrivals_test.cpp
    runtime/cross_host_scale_test.cpp
    runtime/extent_allocator_test.cpp
    runtime/launcher_test.cpp
    runtime/match_queue_test.cpp
    runtime/rank_threads_test.cpp
    runtime/reduce_test.cpp
    runtime/schedule_test.cpp
    runtime/signature_test.cpp
  LIBRARIES anyccl_runtime)

# Sanitizers and emulators allocate and make system calls of their own.
if(NOT ANYCCL_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  anyccl_add_tests(hot_path_tests SOURCES runtime/hot_path_test.cpp LIBRARIES anyccl)
endif()

if(ANYCCL_COMMAND)
  anyccl_add_tests(cli_tests SOURCES cli/bench_test.cpp cli/doctor_test.cpp cli/full_doctor_test.cpp
    cli/run_test.cpp cli/status_test.cpp cli/tune_test.cpp cli/versus_test.cpp
    LIBRARIES anyccl_cli)
  target_compile_definitions(cli_tests PRIVATE STORED_FORMATS="${CMAKE_CURRENT_SOURCE_DIR}/stored")
  # These tests only start commands and read their JSON, whose library is slow to optimise.
  target_compile_options(cli_tests PRIVATE -O0)
  add_dependencies(cli_tests anyccl_command)
endif()

# The thread sanitizer reports many races inside MPI's own code, so these tests do not run under it.
if(TARGET anyccl_mpi AND ANYCCL_COMMAND AND NOT ANYCCL_SANITIZE STREQUAL "thread")
  find_package(MPI REQUIRED COMPONENTS C)
  add_executable(mpi_tests runtime/mpi/faults_test.cpp runtime/mpi/gpu_faults_test.cpp runtime/mpi/isolation_test.cpp
    runtime/mpi/jobs_test.cpp runtime/mpi/setup_faults_test.cpp runtime/mpi/soak_test.cpp)
  add_subdirectory(runtime/mpi)
  target_link_libraries(mpi_tests PRIVATE anyccl_checker MPI::MPI_C GTest::gtest_main)
  target_compile_definitions(mpi_tests PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_compile_options(mpi_tests PRIVATE -O1)
  anyccl_compile_by_folder(mpi_tests)
  set(cases conformance-3,1,2 bits reduction-bits AdoptsTheCallersCommunicator fault-HostsDisagree fault-TheLinkIsCut
    isolation setup-faults fault-DisagreeInACallThatTheLibraryFinishes GpuRanksOutliveTheProgramsMpi)
  if(NOT ANYCCL_SANITIZE)
    list(APPEND cases conformance-2,2 conformance-1,1,1,1,1 huge GpuRanksBootstrapThroughMpi fault-OneRankDisagrees
      fault-PartsDisagree fault-SendAndReceiveDisagree fault-OneRankAborts fault-OneRankIsKilled fault-OneRankIsLate
      fault-OneRankIsLateAndOneKilled fault-OneRankExits first-module soak fault-RankZeroIsKilled
      fault-RankZeroIsStopped GpuRanksSayThatMpiAllowsNoThreads)
  endif()
  foreach(case IN LISTS cases)
    add_test(NAME AcrossHosts.${case} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/across-hosts $<TARGET_FILE_DIR:mpi_tests> ${case})
    # MPI never frees some of its memory, which the leak checker would report.
    set_tests_properties(AcrossHosts.${case} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77
      ENVIRONMENT ASAN_OPTIONS=detect_leaks=0)
  endforeach()
endif()

set(ANYCCL_NVIDIA_WHEELS "" CACHE PATH "Folder with NVIDIA's wheels unpacked, for the tests against the real headers")
if(ANYCCL_NVIDIA_WHEELS)
  find_package(nlohmann_json 3 REQUIRED)
  anyccl_add_tests(abi_tests SOURCES runtime/abi/hip_test.cpp runtime/abi/nvidia_test.cpp runtime/abi/nvml_test.cpp
    runtime/abi/nvshmem_test.cpp runtime/abi/real_hip_test.cpp
    LIBRARIES anyccl nlohmann_json::nlohmann_json)
  file(GLOB nvidia_includes ${ANYCCL_NVIDIA_WHEELS}/nvidia/*/include)
  target_include_directories(abi_tests SYSTEM PRIVATE ${nvidia_includes})
  target_compile_definitions(abi_tests PRIVATE
    __HIP_PLATFORM_AMD__ REAL_NCCL_LIBRARY="${ANYCCL_NVIDIA_WHEELS}/nvidia/nccl/lib/libnccl.so.2")
  set_target_properties(abi_tests PROPERTIES UNITY_BUILD OFF) # The two vendors' headers define the same names.
  target_compile_options(abi_tests PRIVATE -Wno-deprecated-declarations)
  set_target_properties(abi_tests PROPERTIES EXCLUDE_FROM_ALL ON) # `./dev test vendors` builds and runs it.
endif()

# The other tests of the release tools are in Python, and use the command.
if(TARGET anyccl_release)
  anyccl_add_tests(release_tests SOURCES release/bisect_search_test.cpp LIBRARIES anyccl_release)
  add_subdirectory(release/fuzz)
endif()
