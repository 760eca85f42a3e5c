cmake_minimum_required(VERSION 3.22)
project(scale CXX)
find_package(base REQUIRED)

add_library(scale SHARED scale.cpp)
use_hip(scale)
install(TARGETS scale)
