# Builds against an installed anyccl: cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=<prefix>
cmake_minimum_required(VERSION 3.22)
project(anyccl_examples C CXX)

if(NOT TARGET anyccl::anyccl)
  find_package(anyccl REQUIRED)
endif()

add_executable(all_reduce all_reduce.c)
target_link_libraries(all_reduce PRIVATE anyccl::anyccl)

add_executable(average_gradients average_gradients.cpp)
target_compile_features(average_gradients PRIVATE cxx_std_20)
target_link_libraries(average_gradients PRIVATE anyccl::anyccl)

add_executable(ring ring.cpp)
target_compile_features(ring PRIVATE cxx_std_20)
target_link_libraries(ring PRIVATE anyccl::anyccl)
