include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/anyccl)
install(TARGETS anyccl EXPORT anyccl-targets)
if(TARGET anyccl_mpi)
  install(TARGETS anyccl_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR}/anyccl)
endif()
install(DIRECTORY include/anyccl TYPE INCLUDE)
install(EXPORT anyccl-targets NAMESPACE anyccl:: FILE anyccl-config.cmake DESTINATION ${package_dir})
# Programs keep working with every later release, so any newer version will do.
write_basic_package_version_file(anyccl-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/anyccl-config-version.cmake DESTINATION ${package_dir})
install(FILES LICENSE TYPE DOC)

# Paths are relative to the installed files, so the prefix can be moved.
file(RELATIVE_PATH libdir_to_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/anyccl.pc.in anyccl.pc @ONLY)
if(NOT SKBUILD)
  install(FILES ${PROJECT_BINARY_DIR}/anyccl.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()

if(TARGET anyccl_command)
  file(RELATIVE_PATH bindir_to_libdir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(anyccl_command PROPERTIES INSTALL_RPATH "$ORIGIN/${bindir_to_libdir}")
  install(TARGETS anyccl_command)
  file(CONFIGURE OUTPUT completion.bash CONTENT "source <(anyccl completion bash)\n" @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
    RENAME anyccl)
endif()
