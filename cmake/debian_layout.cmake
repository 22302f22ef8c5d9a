# CPack runs this on the staged files, so that a build for any prefix gives a proper .deb.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()
set(usr ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX})

execute_process(COMMAND gzip -9n ${usr}/${CPACK_MEMLAB_MANDIR}/man1/memlab.1
                COMMAND_ERROR_IS_FATAL ANY)

# Debian's LuaJIT looks for modules only in the architecture's folder.
set(installed ${usr}/${CPACK_MEMLAB_LIBDIR}/lua/5.1)
set(searched ${usr}/lib/${CPACK_MEMLAB_ARCHITECTURE}/lua/5.1)
if(NOT searched STREQUAL installed)
  file(RELATIVE_PATH module ${searched} ${installed}/memlab.so)
  execute_process(COMMAND install -d ${searched} COMMAND_ERROR_IS_FATAL ANY)
  file(CREATE_LINK ${module} ${searched}/memlab.so SYMBOLIC)
endif()
