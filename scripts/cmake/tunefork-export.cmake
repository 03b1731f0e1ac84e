# tunefork_export(NAME SPACE script [FORMAT c|cuda|defines|torch] [FROM folder] [OUTPUT file]
#                 [SHAPES shape...] [PRECISIONS class...] [FAMILIES family...] [OPTIONS word...])
#
# Runs `tune export --name NAME` at build time and makes the interface library NAME, which puts the file's folder on
# the include path. SPACE and FROM are relative to the current source folder, OUTPUT to the current build folder.
function(tunefork_export name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "SPACE;FORMAT;FROM;OUTPUT" "SHAPES;PRECISIONS;FAMILIES;OPTIONS")
  if(given_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "tunefork_export(${name}): unknown arguments: ${given_UNPARSED_ARGUMENTS}")
  elseif(NOT given_SPACE)
    message(FATAL_ERROR "tunefork_export(${name}) needs SPACE, a script's path or a shipped script's name")
  endif()
  if(NOT given_FORMAT)
    set(given_FORMAT c)
  endif()
  if(NOT given_FROM)
    set(given_FROM reports)
  endif()
  if(given_OUTPUT)
    get_filename_component(output "${given_OUTPUT}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  elseif(given_FORMAT STREQUAL "torch")
    set(output "${CMAKE_CURRENT_BINARY_DIR}/tunefork/${name}.py")
  elseif(given_FORMAT STREQUAL "cuda")
    set(output "${CMAKE_CURRENT_BINARY_DIR}/tunefork/${name}.cuh")
  else()
    set(output "${CMAKE_CURRENT_BINARY_DIR}/tunefork/${name}.h")
  endif()
  list(TRANSFORM given_SHAPES PREPEND --shape=)
  list(TRANSFORM given_PRECISIONS PREPEND --precision=)
  list(TRANSFORM given_FAMILIES PREPEND --family=)

  # Only tune knows all that the file depends on, so it runs in every build. Its compiles are cached and its output is
  # deterministic, so nothing else is rebuilt unless the file changes.
  add_custom_target(${name}_export ALL
    COMMAND tunefork::tune export --space ${given_SPACE} --format ${given_FORMAT} --from ${given_FROM} --name ${name}
            ${given_SHAPES} ${given_PRECISIONS} ${given_FAMILIES} ${given_OPTIONS} -o ${output}.new
    COMMAND ${CMAKE_COMMAND} -E copy_if_different ${output}.new ${output}
    BYPRODUCTS ${output} ${output}.new
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    VERBATIM)
  get_filename_component(folder "${output}" DIRECTORY)
  add_library(${name} INTERFACE)
  target_include_directories(${name} INTERFACE "${folder}")
  add_dependencies(${name} ${name}_export)
endfunction()
