# The module and the command find each other by relative paths, which are the same in the build folder as installed.
set(folder ${CMAKE_INSTALL_FULL_DATADIR}/cmake/AnycclStages)
file(RELATIVE_PATH module_to_bin ${folder} ${CMAKE_INSTALL_FULL_BINDIR})
file(RELATIVE_PATH bin_to_module ${CMAKE_INSTALL_FULL_BINDIR} ${folder})
set(ANYCCL_BIN_TO_STAGES_MODULE ${bin_to_module} PARENT_SCOPE)
cmake_path(SET module NORMALIZE ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${bin_to_module}/AnycclStagesConfig.cmake)
configure_file(AnycclStagesConfig.cmake.in ${module} @ONLY)
install(FILES ${module} DESTINATION ${CMAKE_INSTALL_DATADIR}/cmake/AnycclStages)
