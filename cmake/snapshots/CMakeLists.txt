# The module has the same relative path in the build folder as in an installation.
configure_file(AnycclSnapshotsConfig.cmake
  ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_DATADIR}/cmake/AnycclSnapshots/AnycclSnapshotsConfig.cmake COPYONLY)
install(FILES AnycclSnapshotsConfig.cmake DESTINATION ${CMAKE_INSTALL_DATADIR}/cmake/AnycclSnapshots)
