# The reduction kernels are built once for each instruction set.
add_library(anyccl_kernels STATIC)
set_target_properties(anyccl_kernels PROPERTIES LINKER_LANGUAGE CXX)
function(anyccl_add_kernels name table)
  add_library(anyccl_kernels_${name} OBJECT reduce/kernels.cpp)
  target_include_directories(anyccl_kernels_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(anyccl_kernels_${name} PRIVATE
    ANYCCL_ISA=${name} ANYCCL_ISA_NAME="${name}" ANYCCL_KERNELS=${table})
  # Results are specified bit for bit, whatever flags the packager adds.
  target_compile_options(anyccl_kernels_${name} PRIVATE -fno-fast-math -ffp-contract=off ${ARGN})
  target_sources(anyccl_kernels PRIVATE $<TARGET_OBJECTS:anyccl_kernels_${name}>)
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  anyccl_add_kernels(sse2 kBaselineKernels)
  anyccl_add_kernels(avx2 kAvx2Kernels -mavx2 -mf16c -mprfchw)
  anyccl_add_kernels(avx512 kAvx512Kernels -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c -mprfchw)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  anyccl_add_kernels(neon kBaselineKernels)
else()
  anyccl_add_kernels(generic kBaselineKernels)
endif()

# This is an object library, so that the unit tests can link what the shared library hides.
add_library(anyccl_runtime OBJECT
  api/arrivals.cpp
  api/availability.cpp
  api/channel.cpp
  api/collectives.cpp
  api/errors.cpp
  api/heap.cpp
  api/intercept.cpp
  api/lifecycle.cpp
  api/mailbox.cpp
  api/memory.cpp
  api/requests.cpp
  api/tune.cpp
  backend/agreement.cpp
  backend/backend.cpp
  backend/host_backend.cpp
  backend/queued_backend.cpp
  backends/direct/algorithms.cpp
  backends/direct/direct_backend.cpp
  backends/direct/kernels.cpp
  backends/direct/launch_collective.cpp
  backends/direct/launch_messages.cpp
  backends/direct/link_check.cpp
  backends/direct/tuning.cpp
  backends/direct/workspace.cpp
  backends/hybrid/hybrid_backend.cpp
  backends/hybrid/measure.cpp
  backends/hybrid/stored_tables.cpp
  backends/hybrid/table.cpp
  backends/hybrid/trial.cpp
  backends/hybrid/tune.cpp
  backends/mpi/creation.cpp
  backends/mpi/duplicate.cpp
  backends/mpi/endpoint.cpp
  backends/mpi/find_duplicate.cpp
  backends/mpi/inbox.cpp
  backends/mpi/library.cpp
  backends/mpi/mpi_channel.cpp
  backends/mpi/mpi_transport.cpp
  backends/multi_host/callers_transport.cpp
  backends/multi_host/fault_relay.cpp
  backends/multi_host/multi_host_backend.cpp
  backends/multi_host/schedule.cpp
  backends/multi_host/schedule_reductions.cpp
  backends/multi_host/scheduled_call.cpp
  backends/ordered/ordered_backend.cpp
  backends/ordered/rounds.cpp
  backends/shm/collective.cpp
  backends/shm/exchange.cpp
  backends/shm/peer_memory.cpp
  backends/shm/rounds.cpp
  backends/shm/shm_backend.cpp
  backends/shm/sliced_reduce.cpp
  backends/shm/stored_tuning.cpp
  backends/shm/transfer.cpp
  backends/shm/tune.cpp
  backends/shm/tuning.cpp
  backends/vendor/buffer.cpp
  backends/vendor/connection.cpp
  backends/vendor/library.cpp
  backends/vendor/search.cpp
  backends/vendor/startup.cpp
  backends/vendor/submit.cpp
  backends/vendor/target.cpp
  backends/vendor/vendor_backend.cpp
  backends/vendor/window.cpp
  bootstrap/failed_rank.cpp
  bootstrap/failure_files.cpp
  bootstrap/folder.cpp
  bootstrap/launcher.cpp
  bootstrap/local_bootstrap.cpp
  bootstrap/peer_info.cpp
  comm/backend_table.cpp
  comm/call_queue.cpp
  comm/choose.cpp
  comm/communicator.cpp
  comm/create.cpp
  comm/derive.cpp
  comm/group.cpp
  comm/intercept.cpp
  comm/mailbox.cpp
  comm/request_queue.cpp
  comm/run_call.cpp
  comm/setup_call.cpp
  comm/shrink.cpp
  comm/split.cpp
  comm/trace.cpp
  core/checks.cpp
  core/failure.cpp
  core/json_text.cpp
  core/log.cpp
  core/settings.cpp
  core/signature.cpp
  cross_host/call_log.cpp
  cross_host/channel.cpp
  cross_host/host_report.cpp
  cross_host/host_watch.cpp
  cross_host/job_status.cpp
  cross_host/judge.cpp
  cross_host/messages.cpp
  cross_host/reporter.cpp
  gpu/capture.cpp
  gpu/driver.cpp
  gpu/gpu.cpp
  gpu/host_device.cpp
  gpu/launch.cpp
  gpu/library_paths.cpp
  gpu/links.cpp
  gpu/own_kernels.cpp
  gpu/peer_access.cpp
  monitor/call_timer.cpp
  monitor/compare_calls.cpp
  monitor/fault_notice.cpp
  monitor/fault_spread.cpp
  monitor/kernel_watch.cpp
  monitor/launch_check.cpp
  monitor/monitor.cpp
  monitor/queue_watch.cpp
  monitor/replay_marks.cpp
  monitor/tracker.cpp
  node/arena.cpp
  node/arrivals.cpp
  node/call_record.cpp
  node/doorbell.cpp
  node/extent_allocator.cpp
  node/faults.cpp
  node/host_arrivals.cpp
  node/liveness.cpp
  node/node_group.cpp
  node/report.cpp
  node/shrink_watch.cpp
  node/survivors.cpp
  node/timing_record.cpp
  norm/norm.cpp
  progress/progress_loop.cpp
  reduce/reduce.cpp
  symmetric/heap.cpp
  symmetric/host.cpp
  symmetric/ipc.cpp
  symmetric/node_memory.cpp
  symmetric/nvshmem.cpp
  symmetric/region.cpp
  threads/cpu_limits.cpp
  threads/rank_threads.cpp
  threads/thread_pool.cpp)
anyccl_compile_by_folder(anyccl_runtime)
target_include_directories(anyccl_runtime PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(anyccl_runtime PRIVATE ANYCCL_VERSION_TEXT="${PROJECT_VERSION}")
target_link_libraries(anyccl_runtime PUBLIC anyccl_base anyccl_kernels anyccl_kernel_images)
set_source_files_properties(norm/norm.cpp PROPERTIES COMPILE_OPTIONS "-fno-fast-math;-ffp-contract=off")

add_library(anyccl SHARED)
add_library(anyccl::anyccl ALIAS anyccl)
target_link_libraries(anyccl PRIVATE anyccl_runtime)
target_include_directories(anyccl PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# The library is never unloaded, because its threads and fork handlers may outlive a dlclose.
target_link_options(anyccl PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
set_target_properties(anyccl PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(SKBUILD)
  # A wheel cannot hold symbolic links, so its one file is named after the soname.
  set_target_properties(anyccl PROPERTIES SUFFIX .so.0)
else()
  set_target_properties(anyccl PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()

if(ANYCCL_MPI AND NOT CMAKE_CROSSCOMPILING)
  find_package(MPI QUIET COMPONENTS C)
  if(MPI_FOUND)
    add_subdirectory(backends/mpi/module)
    add_dependencies(anyccl anyccl_mpi)
  else()
    message(STATUS "No MPI found: CPU jobs will be limited to one host")
  endif()
endif()

# abidw reads the API's types from debug information.
if(ANYCCL_TESTS AND NOT ANYCCL_SANITIZE)
  get_target_property(api_sources anyccl_runtime SOURCES)
  list(FILTER api_sources INCLUDE REGEX "^api/")
  if(ANYCCL_UNITY)
    # Setting the option on the source files themselves would take them out of the unity build.
    set(api_sources ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/anyccl_runtime.dir/Unity/unity_api_cxx.cxx)
  endif()
  set_source_files_properties(${api_sources} PROPERTIES COMPILE_OPTIONS -g)
endif()
