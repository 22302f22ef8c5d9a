# Each folder of Lua specs, and each spec beside them, is a test of its own, so that they share out
# the cores.
file(GLOB_RECURSE specs CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} spec/*_spec.lua)
list(TRANSFORM specs REPLACE "^(spec/[^/]+)/.*" "\\1")
list(REMOVE_DUPLICATES specs)
foreach(part IN LISTS specs)
  add_test(NAME ${part} COMMAND memlab test ${part} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  # They take longer than the C tests, and so should start first.
  set_tests_properties(${part} PROPERTIES COST 100)
endforeach()
