# `run` compiles the models itself. This target only tells clang-tidy how to read them.
find_path(RELACY_INCLUDE_DIR relacy/relacy.hpp)
if(RELACY_INCLUDE_DIR)
  add_library(anyccl_models OBJECT EXCLUDE_FROM_ALL barrier.cpp doorbell.cpp rounds.cpp)
  target_include_directories(anyccl_models SYSTEM PRIVATE ${RELACY_INCLUDE_DIR})
endif()
