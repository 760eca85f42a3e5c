cmake_minimum_required(VERSION 3.22)
project(tour NONE)

find_package(AnycclStages REQUIRED)
anyccl_load_topology(BUILD_TOPOLOGY.toml)

anyccl_subproject(tinyccl USE_DIST_AMDGPU_TARGETS)
anyccl_artifact(tinyccl DESCRIPTOR artifact.toml TARGET_NEUTRAL)
