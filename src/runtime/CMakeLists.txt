# One build of the reduction kernels for each instruction set.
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
  anyccl_add_kernels(avx2 kAvx2Kernels -mavx2 -mf16c)
  anyccl_add_kernels(avx512 kAvx512Kernels -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  anyccl_add_kernels(neon kBaselineKernels)
else()
  anyccl_add_kernels(generic kBaselineKernels)
endif()

# Objects, so that the unit tests can link what the shared library hides.
add_library(anyccl_runtime OBJECT
  api/availability.cpp
  api/collectives.cpp
  api/combine.cpp
  api/create.cpp
  api/derive.cpp
  api/errors.cpp
  api/heap.cpp
  api/lifecycle.cpp
  api/mailbox.cpp
  api/memory.cpp
  api/tune.cpp
  backends/direct/direct_backend.cpp
  backends/direct/plan.cpp
  backends/direct/workspace.cpp
  backends/hybrid/hybrid_backend.cpp
  backends/hybrid/table.cpp
  backends/hybrid/tune.cpp
  backends/mpi/fault_relay.cpp
  backends/mpi/library.cpp
  backends/mpi/mpi_backend.cpp
  backends/mpi/network.cpp
  backends/mpi/schedule.cpp
  backends/mpi/scheduled_call.cpp
  backends/shm/collective.cpp
  backends/shm/exchange.cpp
  backends/shm/peer_memory.cpp
  backends/shm/rounds.cpp
  backends/shm/shm_backend.cpp
  backends/shm/sliced_reduce.cpp
  backends/shm/transfer.cpp
  backends/shm/tuning.cpp
  backends/vendor/connection.cpp
  backends/vendor/library.cpp
  backends/vendor/search.cpp
  backends/vendor/submit.cpp
  backends/vendor/target.cpp
  backends/vendor/vendor_backend.cpp
  backends/vendor/window.cpp
  comm/agreement.cpp
  comm/backend.cpp
  comm/call.cpp
  comm/checks.cpp
  comm/communicator.cpp
  comm/failure.cpp
  comm/group.cpp
  comm/log.cpp
  comm/settings.cpp
  comm/trace.cpp
  gpu/driver.cpp
  gpu/gpu.cpp
  gpu/host_device.cpp
  gpu/launch.cpp
  gpu/library_paths.cpp
  gpu/own_kernels.cpp
  gpu/peer_access.cpp
  norm/norm.cpp
  progress/driver.cpp
  progress/host_backend.cpp
  progress/mailbox.cpp
  queue/queued_backend.cpp
  queue/side_channel.cpp
  queue/tracker.cpp
  queue/watchdog.cpp
  reduce/reduce.cpp
  rendezvous/card.cpp
  rendezvous/folder.cpp
  rendezvous/launcher.cpp
  rendezvous/local_socket.cpp
  rendezvous/meeting.cpp
  symmetric/common_memory.cpp
  symmetric/heap.cpp
  symmetric/host.cpp
  symmetric/ipc.cpp
  symmetric/nvshmem.cpp
  symmetric/region.cpp
  symmetric/sentry.cpp
  team/arena.cpp
  team/call_record.cpp
  team/doorbell.cpp
  team/faults.cpp
  team/report.cpp
  team/survivors.cpp
  team/team.cpp)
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
# Never unloaded, because its threads and fork handlers may outlive a dlclose.
target_link_options(anyccl PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
set_target_properties(anyccl PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(SKBUILD)
  # A wheel holds no links, so its one file has the soname.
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
    # On the files themselves, the option would keep them apart.
    set(api_sources ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/anyccl_runtime.dir/Unity/unity_api_cxx.cxx)
  endif()
  set_source_files_properties(${api_sources} PROPERTIES COMPILE_OPTIONS -g)
endif()
