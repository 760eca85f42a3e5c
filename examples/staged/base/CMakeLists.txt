cmake_minimum_required(VERSION 3.22)
project(base CXX)

add_library(base SHARED base.cpp)
install(TARGETS base)
install(FILES base.hpp TYPE INCLUDE)
install(FILES base-config.cmake DESTINATION lib/cmake/base)
