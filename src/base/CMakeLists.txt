add_library(anyccl_base STATIC files.cpp fork.cpp local_socket.cpp process.cpp shared_library.cpp text.cpp)
anyccl_compile_by_folder(anyccl_base)
target_include_directories(anyccl_base PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(anyccl_base PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
