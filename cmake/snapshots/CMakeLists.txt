# In the build folder it lies where it does when installed.
configure_file(AnycclSnapshotsConfig.cmake
  ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_DATADIR}/cmake/AnycclSnapshots/AnycclSnapshotsConfig.cmake COPYONLY)
install(FILES AnycclSnapshotsConfig.cmake DESTINATION ${CMAKE_INSTALL_DATADIR}/cmake/AnycclSnapshots)
