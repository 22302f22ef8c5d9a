pkg_check_modules(luajit REQUIRED luajit)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)
find_library(LUAJIT_ARCHIVE libluajit-5.1.a HINTS ${luajit_LIBRARY_DIRS} REQUIRED)
find_program(LUAJIT luajit REQUIRED)
find_file(ARGPARSE argparse.lua PATHS /usr/share/lua/5.1 /usr/local/share/lua/5.1 REQUIRED)

file(GLOB_RECURSE lua_files CONFIGURE_DEPENDS lua/*.lua)
set(modules argparse=${ARGPARSE})
foreach(file IN LISTS lua_files)
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR}/lua ${file})
  string(REGEX REPLACE "(/init)?\\.lua$" "" name ${name})
  string(REPLACE "/" "." name ${name})
  list(APPEND modules ${name}=${file})
endforeach()

include(page/page.cmake)
list(APPEND modules ${page_modules})

set(embed ${CMAKE_CURRENT_SOURCE_DIR}/embed/embed.lua)
file(GLOB annotations CONFIGURE_DEPENDS meta/api/*.lua)
add_custom_command(
  OUTPUT embedded.c
  COMMAND ${LUAJIT} ${embed} embedded.c ${annotations} ${modules}
  DEPENDS ${embed} embed/reference.lua ${annotations} ${lua_files} ${ARGPARSE} ${page_files}
  COMMENT "Embedding Lua modules"
  VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS embed/*.c native/*.c executable/*.c)
list(FILTER sources EXCLUDE REGEX "/executable/(main|editor)\\.c$")
add_library(memlab_bindings OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/embedded.c)
target_include_directories(memlab_bindings PUBLIC .)
target_include_directories(memlab_bindings SYSTEM PUBLIC ${luajit_INCLUDE_DIRS})
target_link_libraries(memlab_bindings PUBLIC memlab_runtime PkgConfig::yaml resolv)

add_executable(memlab executable/main.c executable/editor.c)
target_link_libraries(memlab PRIVATE memlab_bindings memlab_runtime ${LUAJIT_ARCHIVE}
                      PkgConfig::libedit m ${CMAKE_DL_LIBS})
set_target_properties(memlab PROPERTIES
  ENABLE_EXPORTS ON # The C modules that busted loads call into our LuaJIT.
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# A sanitized build is only for the tests: no stock LuaJIT could load it, and it is not installed.
if(NOT MEMLAB_SANITIZE)
  add_subdirectory(module)
  add_subdirectory(manual)
endif()
