# Everything but main, so that tests and benchmarks can use the parts.
add_library(anyccl_cli STATIC
  bench.cpp
  bench/pattern.cpp
  bench/plan.cpp
  bench/rank.cpp
  bench/report.cpp
  bench/runner.cpp
  doctor.cpp
  job/cores.cpp
  job/job.cpp
  job/tagged_output.cpp
  plot.cpp
  run.cpp
  status.cpp
  status/diagnosis.cpp
  status/records.cpp)
target_link_libraries(anyccl_cli PUBLIC anyccl anyccl_base anyccl_command_libraries)

add_executable(anyccl_command main.cpp)
target_link_libraries(anyccl_command PRIVATE anyccl_cli)
set_target_properties(anyccl_command PROPERTIES OUTPUT_NAME anyccl)
