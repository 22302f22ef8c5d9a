# No installed file has the prefix in it, so the tree can be moved.
include(CMakePackageConfigHelpers)

set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

install(TARGETS memlab)
install(TARGETS lua_module DESTINATION ${CMAKE_INSTALL_LIBDIR}/lua/5.1)
install(TARGETS libmemlab libmemlab_core EXPORT memlab
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY runtime/include/memlab TYPE INCLUDE)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/memlab)
install(EXPORT memlab NAMESPACE memlab:: FILE memlab-config.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(memlab-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/memlab-config-version.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/memlab.pc.in memlab.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/memlab.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Its libraries have NVIDIA's names, so they stay where no loader looks.
set(capture_folder ${CMAKE_INSTALL_LIBDIR}/memlab/capture)
install(TARGETS supervisor DESTINATION ${capture_folder} COMPONENT capture)
install(DIRECTORY ${PROJECT_BINARY_DIR}/capture/ DESTINATION ${capture_folder} COMPONENT capture
        PATTERN memlab-supervisor EXCLUDE PATTERN __pycache__ EXCLUDE)

# Not in the folder for documents, which container images often leave empty.
install(FILES README.md CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DATADIR}/memlab)
install(DIRECTORY docs scripts DESTINATION ${CMAKE_INSTALL_DATADIR}/memlab)

# The bundle takes this component too.
set(manual ${PROJECT_BINARY_DIR}/tools/manual)
install(FILES ${manual}/memlab.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT manual)
install(FILES ${manual}/memlab.bash RENAME memlab
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT manual)
install(DIRECTORY ${manual}/luacats DESTINATION ${CMAKE_INSTALL_DATADIR}/memlab COMPONENT manual)
install(FILES ${manual}/copyright TYPE DOC COMPONENT manual)
