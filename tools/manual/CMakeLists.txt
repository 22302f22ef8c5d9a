# The man page, the completion and the editors' definitions, each from the source that describes it.
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(commands_page ${PROJECT_SOURCE_DIR}/docs/commands.md)
add_custom_command(
  OUTPUT memlab.1 memlab.bash
  COMMAND memlab run ${here}/man.lua memlab.1 ${commands_page} > /dev/null
  COMMAND memlab run ${here}/completion.lua memlab.bash > /dev/null
  DEPENDS memlab completion.lua man.lua ${commands_page}
  COMMENT "Writing the man page and the completion"
  VERBATIM)

file(GLOB meta_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bindings/lua/types/*.lua)
add_custom_command(
  OUTPUT luacats/memlab.lua luacats/memlab/workloads.lua
  COMMAND ${CMAKE_COMMAND} -E make_directory luacats/memlab
  COMMAND ${LUAJIT} -joff ${here}/luacats.lua luacats ${annotations} ${meta_files} ${lua_files}
  DEPENDS luacats.lua ${annotations} ${meta_files} ${lua_files}
  COMMENT "Writing the LuaCATS definitions"
  VERBATIM)

add_custom_target(
  reference
  COMMAND memlab run ${here}/reference.lua ${PROJECT_SOURCE_DIR}/docs/reference
          luacats/memlab.lua luacats/memlab/workloads.lua > /dev/null
  COMMENT "Rewriting docs/reference/"
  VERBATIM)
add_dependencies(reference manual)

# The terms of what the executable and the Lua module have inside them.
find_file(LUAJIT_LICENCE copyright REQUIRED NO_DEFAULT_PATH
          PATHS /usr/share/doc/libluajit-5.1-dev /usr/share/doc/libluajit2-5.1-dev)
find_file(ARGPARSE_LICENCE copyright REQUIRED NO_DEFAULT_PATH PATHS /usr/share/doc/lua-argparse)
set(notices "memlab contains LuaJIT, argparse and d3. Their notices follow.\n")
foreach(licence IN ITEMS ${LUAJIT_LICENCE} ${ARGPARSE_LICENCE} ${d3_licences})
  file(READ ${licence} terms)
  string(REGEX REPLACE "^/usr/share/(doc/)?|/copyright$" "" part ${licence})
  string(APPEND notices "\n======== ${part} ========\n\n${terms}")
endforeach()
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/copyright "${notices}")

add_custom_target(manual ALL DEPENDS memlab.1 memlab.bash luacats/memlab.lua)
