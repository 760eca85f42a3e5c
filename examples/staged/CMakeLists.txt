cmake_minimum_required(VERSION 3.22)
project(staged_example NONE)

find_package(AnycclStages REQUIRED)
anyccl_load_topology(BUILD_TOPOLOGY.toml)

# Use clang, because it can compile HIP without an installation of ROCm.
find_program(CMAKE_CXX_COMPILER NAMES clang++-19 clang++ REQUIRED)
set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type")

anyccl_subproject(base HOST_ONLY)
anyccl_artifact(base DESCRIPTOR base/artifact.toml TARGET_NEUTRAL)

anyccl_subproject(scale)
anyccl_artifact(scale DESCRIPTOR scale/artifact.toml)

anyccl_subproject(ring USE_DIST_AMDGPU_TARGETS)
anyccl_subproject(ring-tests ARTIFACT ring USE_DIST_AMDGPU_TARGETS)
anyccl_artifact(ring DESCRIPTOR ring/artifact.toml TARGET_NEUTRAL)
