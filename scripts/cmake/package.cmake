# The installed layout, which is also the relocatable bundle's. Component `runtime` is the tuner; `gpu_suite`, which
# tests/CMakeLists.txt fills, is installed only when asked for by name.

# Installs a shared library under the name that the loader asks for.
function(bundle_library library soname component)
  file(REAL_PATH "${library}" real)
  install(FILES "${real}" DESTINATION lib RENAME ${soname} COMPONENT ${component} ${ARGN})
endfunction()

# Installs a dependency's licence from the first of the distribution's `packages` that has one.
function(bundle_licence name packages component)
  foreach(package IN LISTS packages)
    file(GLOB found /usr/share/doc/${package}/copyright /usr/share/licenses/${package}/*)
    if(found)
      list(GET found 0 found)
      file(REAL_PATH "${found}" real)
      install(FILES "${real}" DESTINATION share/doc/tunefork/licences RENAME ${name}.txt COMPONENT ${component} ${ARGN})
      return()
    endif()
  endforeach()
  message(WARNING "The licence of ${name} was not found; add it to a bundle before passing that on")
endfunction()

# Installs a program that looks for libraries in the folders given last, then where they were linked
# from. It is built with that run path: CMake would otherwise pad it with empty entries, which mean the current folder.
function(bundle_program name destination component_options)
  install(TARGETS ${name} DESTINATION ${destination} ${component_options})
  set_target_properties(${name} PROPERTIES
    INSTALL_RPATH "${ARGN}" INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
endfunction()

bundle_program(tune bin "COMPONENT;runtime" "$ORIGIN/../lib")
set(usual_cuda_folders /usr/local/cuda/lib64 /usr/local/cuda/extras/CUPTI/lib64 /opt/cuda/lib64 /usr/local/nvidia/lib64)
foreach(worker IN LISTS workers)
  bundle_program(${worker} libexec/tunefork "COMPONENT;runtime"
    "$ORIGIN/../../lib" ${CUDA_LIBRARY_FOLDERS} ${usual_cuda_folders})
  if(SKBUILD)
    # The package says where CUDA is when it starts the program.
    set_target_properties(${worker} PROPERTIES INSTALL_RPATH "$ORIGIN/../../lib" INSTALL_RPATH_USE_LINK_PATH OFF)
  endif()
endforeach()

# The man page and the completions are printed by the program itself.
add_custom_command(TARGET tune POST_BUILD
  COMMAND tune manual > tune.1
  COMMAND tune completion bash > tune.bash
  COMMAND tune completion zsh > tune.zsh
  BYPRODUCTS tune.1 tune.bash tune.zsh)
install(FILES ${PROJECT_BINARY_DIR}/tune.1 DESTINATION share/man/man1 COMPONENT runtime)
install(FILES ${PROJECT_BINARY_DIR}/tune.bash DESTINATION share/bash-completion/completions RENAME tune COMPONENT runtime)
install(FILES ${PROJECT_BINARY_DIR}/tune.zsh DESTINATION share/zsh/site-functions RENAME _tune COMPONENT runtime)

bundle_library(${CJSON_LIBRARY} libcjson.so.1 runtime)
bundle_licence(cjson "libcjson1;cjson" runtime)
bundle_licence(lua "liblua5.4-dev;lua-libs;lua" runtime)
bundle_licence(xxhash "libxxhash-dev;xxhash-libs;xxhash" runtime)
install(FILES LICENSE README.md DESTINATION share/doc/tunefork COMPONENT runtime OPTIONAL)
install(PROGRAMS scripts/nightly DESTINATION bin RENAME tune-nightly COMPONENT runtime)
install(DIRECTORY scripts/nightly_examples/ DESTINATION share/tunefork/nightly COMPONENT runtime)
install(DIRECTORY docs DESTINATION share/doc/tunefork COMPONENT runtime)
install(DIRECTORY search_spaces kernels DESTINATION share/tunefork COMPONENT runtime OPTIONAL)
install(DIRECTORY reports/recorded DESTINATION share/tunefork/reports COMPONENT runtime OPTIONAL)

# find_package(tunefork) and FetchContent give the same target and function.
add_executable(tunefork::tune ALIAS tune)
include(${CMAKE_CURRENT_LIST_DIR}/tunefork-export.cmake)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(tunefork-config-version.cmake COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(FILES scripts/cmake/tunefork-config.cmake scripts/cmake/tunefork-export.cmake
  ${PROJECT_BINARY_DIR}/tunefork-config-version.cmake DESTINATION lib/cmake/tunefork COMPONENT runtime)

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  # One archive for each component; they unpack into the same folder.
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME tunefork-${PROJECT_VERSION})
  set(CPACK_ARCHIVE_COMPONENT_INSTALL ON)
  set(CPACK_COMPONENTS_ALL runtime)
  if(TUNEFORK_TESTS)
    list(APPEND CPACK_COMPONENTS_ALL gpu_suite)
  endif()
  set(CPACK_COMPONENT_INCLUDE_TOPLEVEL_DIRECTORY ON)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
