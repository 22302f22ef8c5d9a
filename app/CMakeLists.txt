pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)
find_library(LUAJIT_ARCHIVE libluajit-5.1.a HINTS ${luajit_LIBRARY_DIRS} REQUIRED)
find_program(LUAJIT luajit REQUIRED)
find_file(ARGPARSE argparse.lua PATHS /usr/share/lua/5.1 /usr/local/share/lua/5.1 REQUIRED)

file(GLOB_RECURSE lua_files CONFIGURE_DEPENDS memlab/*.lua)
set(modules argparse=${ARGPARSE})
foreach(file IN LISTS lua_files)
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${file})
  string(REGEX REPLACE "(/init)?\\.lua$" "" name ${name})
  string(REPLACE "/" "." name ${name})
  list(APPEND modules ${name}=${file})
endforeach()

include(web/page.cmake)
list(APPEND modules ${page_modules})

set(embed ${PROJECT_SOURCE_DIR}/tools/embed)
file(GLOB annotations CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bindings/lua/types/api/*.lua)
add_custom_command(
  OUTPUT embedded.c
  COMMAND ${LUAJIT} -joff ${embed}/embed.lua embedded.c ${annotations} ${modules}
  DEPENDS ${embed}/embed.lua ${embed}/reference.lua ${annotations} ${lua_files} ${ARGPARSE}
          ${page_files}
  COMMENT "Embedding Lua modules"
  VERBATIM)

add_library(memlab_modules OBJECT ${CMAKE_CURRENT_BINARY_DIR}/embedded.c)
target_link_libraries(memlab_modules PUBLIC memlab_bindings)

add_library(memlab_process OBJECT main/process.c)
target_include_directories(memlab_process PUBLIC .)
target_link_libraries(memlab_process PUBLIC memlab_bindings)

add_executable(memlab main/main.c main/editor.c)
target_link_libraries(memlab PRIVATE memlab_process memlab_modules memlab_bindings memlab_runtime
                      ${LUAJIT_ARCHIVE} PkgConfig::libedit m ${CMAKE_DL_LIBS})
set_target_properties(memlab PROPERTIES
  ENABLE_EXPORTS ON # The C modules that busted loads call into our LuaJIT.
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_subdirectory(supervisor)

# A sanitized build is only for the tests: no stock LuaJIT could load it, and it is not installed.
if(NOT MEMLAB_SANITIZE)
  add_subdirectory(../bindings/lua/module module)
  add_subdirectory(../tools/manual ${PROJECT_BINARY_DIR}/tools/manual)
endif()
