find_package(CLI11 2 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3 REQUIRED)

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
# fmt as headers, so that the command runs on a GPU host that has nothing installed.
target_link_libraries(anyccl_cli PUBLIC anyccl anyccl_base fmt::fmt-header-only nlohmann_json::nlohmann_json)

add_executable(anyccl_command main.cpp)
target_link_libraries(anyccl_command PRIVATE anyccl_cli CLI11::CLI11)
set_target_properties(anyccl_command PROPERTIES OUTPUT_NAME anyccl)
