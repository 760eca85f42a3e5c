# Everything but main, so that tests and benchmarks can use the parts.
add_library(anyccl_cli STATIC
  bench/pattern.cpp
  bench/plan.cpp
  bench/rank.cpp
  bench/ratio.cpp
  bench/report.cpp
  bench/runner.cpp
  bench/versus.cpp
  commands/bench.cpp
  commands/bitcode_report.cpp
  commands/completion.cpp
  commands/doctor.cpp
  commands/exec.cpp
  commands/run.cpp
  commands/status.cpp
  commands/tune.cpp
  doctor/checks.cpp
  doctor/collectives.cpp
  doctor/full.cpp
  doctor/host_facts.cpp
  doctor/killed_rank.cpp
  doctor/links.cpp
  doctor/machine.cpp
  doctor/plan.cpp
  doctor/report.cpp
  doctor/stage.cpp
  doctor/stress.cpp
  doctor/task.cpp
  doctor/tester.cpp
  job/cores.cpp
  job/descendants.cpp
  job/job.cpp
  job/job_output.cpp
  job/start_ranks.cpp
  job/stream_writer.cpp
  job/supervisor.cpp
  job/tagged_output.cpp
  plot.cpp
  status/diagnosis.cpp
  status/records.cpp
  svg.cpp)
target_link_libraries(anyccl_cli PUBLIC anyccl anyccl_base anyccl_command_libraries)

if(ANYCCL_RELEASE_TOOLS)
  target_sources(anyccl_cli PRIVATE
    release/artifact_fetch.cpp
    release/artifact_files.cpp
    release/artifact_info.cpp
    release/artifact_push.cpp
    release/bisect/arguments.cpp
    release/bisect/chart.cpp
    release/bisect/commands.cpp
    release/bisect/markdown.cpp
    release/bisect/plan.cpp
    release/bisect/report.cpp
    release/commands.cpp
    release/fatbin/arguments.cpp
    release/fatbin/commands.cpp
    release/fatbin/list.cpp
    release/fatbin/prune.cpp
    release/json_report.cpp
    release/progress.cpp
    release/project.cpp
    release/snapshot/arguments.cpp
    release/snapshot/changes.cpp
    release/snapshot/inspections.cpp
    release/stage_args.cpp
    release/stage_build.cpp
    release/stage_describe.cpp
    release/stage_jobs.cpp
    release/store_arguments.cpp
    release/therock/artifact_manager.cpp
    release/therock/fileset_tool.cpp
    release/therock/split_artifacts.cpp)
  target_compile_definitions(anyccl_cli PRIVATE ANYCCL_BIN_TO_STAGES_MODULE="${ANYCCL_BIN_TO_STAGES_MODULE}")
  target_link_libraries(anyccl_cli PRIVATE anyccl_release)
else()
  target_sources(anyccl_cli PRIVATE commands/no_release_tools.cpp)
  set_source_files_properties(commands/no_release_tools.cpp PROPERTIES
    COMPILE_DEFINITIONS ANYCCL_RELEASE_PACKAGES="${ANYCCL_RELEASE_PACKAGES}")
endif()
anyccl_compile_by_folder(anyccl_cli)

add_executable(anyccl_command commands/main.cpp)
target_link_libraries(anyccl_command PRIVATE anyccl_cli)
set_target_properties(anyccl_command PROPERTIES OUTPUT_NAME anyccl)
add_dependencies(anyccl_command anyccl_preload)
if(TARGET anyccl_bitcode)
  add_dependencies(anyccl_command anyccl_bitcode)
endif()

if(ANYCCL_SANITIZE)
  # Optimising nlohmann-json and CLI11 with instrumentation takes minutes.
  target_compile_options(anyccl_cli PRIVATE -O0)
  target_compile_options(anyccl_command PRIVATE -O0)
endif()
