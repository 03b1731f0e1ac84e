cmake_minimum_required(VERSION 3.20)
project(tunefork VERSION 0.1.0 DESCRIPTION "A GPU kernel autotuner" LANGUAGES C)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(TUNEFORK_TESTS "Build the tests" ${top_level})
option(TUNEFORK_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
set(CUDA_ROOT "" CACHE PATH "Use this CUDA toolkit and look for no other")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ${top_level})
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# pip sets SKBUILD. A newer compiler's warnings must not stop an installation.
if(NOT SKBUILD)
  add_compile_options(-Wall -Wextra -Werror -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes)
endif()
add_compile_definitions(_GNU_SOURCE)
if(TUNEFORK_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -fno-omit-frame-pointer)
  add_link_options(${sanitizers})
endif()

# Lua is linked statically and xxHash is inlined, so that the bundle needs neither.
find_path(LUA_INCLUDE lua.h PATH_SUFFIXES lua5.4 lua54 REQUIRED)
find_library(LUA_LIBRARY NAMES liblua5.4.a liblua54.a liblua.a REQUIRED)
find_path(CJSON_INCLUDE cjson/cJSON.h REQUIRED)
find_library(CJSON_LIBRARY cjson REQUIRED)
find_path(XXHASH_INCLUDE xxhash.h REQUIRED)
find_package(ZLIB REQUIRED)
include(scripts/cmake/cuda.cmake)

function(sources_in result)
  list(TRANSFORM ARGN APPEND "/*.c")
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${found} PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} tuner/* references/*)
list(FILTER embedded INCLUDE REGEX "\\.(lua|cu|cuh|html|css|js|py|in)$")
add_custom_command(OUTPUT embedded.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${embedded}" -DOUTPUT=embedded.c
          -P ${PROJECT_SOURCE_DIR}/scripts/cmake/embed.cmake
  DEPENDS ${embedded} scripts/cmake/embed.cmake VERBATIM)

# Everything that needs no CUDA library. The folders named `worker` hold what does.
sources_in(host_sources tuner)
list(FILTER host_sources EXCLUDE REGEX "/tuner/([a-z]+/worker/|cli/main\\.c$)")
add_library(tunefork_host STATIC ${host_sources} embedded.c)
target_include_directories(tunefork_host PUBLIC tuner)
target_include_directories(tunefork_host SYSTEM PUBLIC ${LUA_INCLUDE} ${CJSON_INCLUDE} ${XXHASH_INCLUDE})
target_link_libraries(tunefork_host PUBLIC ${LUA_LIBRARY} ${CJSON_LIBRARY} ZLIB::ZLIB m ${CMAKE_DL_LIBS})
set_source_files_properties(tuner/base/install.c PROPERTIES COMPILE_DEFINITIONS
  "TUNEFORK_VERSION=\"${PROJECT_VERSION}\";TUNEFORK_SOURCE_FOLDER=\"${PROJECT_SOURCE_DIR}\"")

add_executable(tune tuner/cli/main.c)
target_link_libraries(tune PRIVATE tunefork_host)

# Adds a worker to `workers`, if the CUDA libraries named after `folders` are all there.
function(add_worker name folders)
  sources_in(sources ${folders})
  if(NOT sources MATCHES "main\\.c")
    return()
  endif()
  foreach(library IN LISTS ARGN)
    if(library IN_LIST CUDA_MISSING)
      message(WARNING "${name} is not built: no CUDA toolkit with lib${library} was found. See docs/install.md.")
      return()
    endif()
    list(APPEND libraries ${CUDA_LIBRARY_${library}})
  endforeach()
  # CMake would put a library's folder on the run path, and the driver's stub must never be loaded.
  list(TRANSFORM libraries PREPEND "-Wl," REGEX "/stubs/")
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${name} SYSTEM PRIVATE ${CUDA_INCLUDE_FOLDERS})
  target_link_libraries(${name} PRIVATE tunefork_host ${libraries})
  add_dependencies(tune ${name})
  set(workers ${workers} ${name} PARENT_SCOPE)
endfunction()

if(CUDA_FOLDER)
  message(STATUS "CUDA toolkit: ${CUDA_FOLDER}")
endif()
add_worker(tune-compile-worker tuner/compile/worker nvrtc)
add_worker(tune-gpu-worker "tuner/gpu/worker;references" cuda cupti cublas cublasLt cudnn)
if(TARGET tune-gpu-worker)
  target_include_directories(tune-gpu-worker SYSTEM PRIVATE tuner/gpu/worker/cupti_in_c)
  target_link_libraries(tune-gpu-worker PRIVATE pthread)
endif()
if(TARGET tune-compile-worker)
  # NVRTC opens its builtins library by name. The older kind of run path applies to that too; the newer does not.
  target_link_options(tune-compile-worker PRIVATE LINKER:--disable-new-dtags)
endif()

include(scripts/cmake/package.cmake)
if(TUNEFORK_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
