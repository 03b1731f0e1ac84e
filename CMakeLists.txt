cmake_minimum_required(VERSION 3.20)
project(tunefork VERSION 0.1.0 LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
add_compile_options(-Wall -Wextra -Werror -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes)
add_compile_definitions(_GNU_SOURCE)

find_path(LUA_INCLUDE lua.h PATH_SUFFIXES lua5.4 REQUIRED)
find_library(LUA_LIBRARY NAMES liblua5.4.a REQUIRED)
find_library(CJSON_LIBRARY cjson REQUIRED)
find_package(ZLIB REQUIRED)
set(CUDA_ROOT /usr/local/cuda CACHE PATH "The CUDA toolkit")

function(sources_in result)
  list(TRANSFORM ARGN APPEND "/*.c")
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${found} PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} tuner/* references/*)
list(FILTER embedded INCLUDE REGEX "\\.(lua|cu|cuh|html|css|js|in)$")
add_custom_command(OUTPUT embedded.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${embedded}" -DOUTPUT=embedded.c
          -P ${PROJECT_SOURCE_DIR}/scripts/cmake/embed.cmake
  DEPENDS ${embedded} scripts/cmake/embed.cmake VERBATIM)

# Everything that needs no CUDA library. The folders named `worker` hold what does.
sources_in(host_sources tuner)
list(FILTER host_sources EXCLUDE REGEX "/tuner/([a-z]+/worker/|cli/main\\.c$)")
add_library(tunefork_host STATIC ${host_sources} embedded.c)
target_include_directories(tunefork_host PUBLIC tuner)
target_include_directories(tunefork_host SYSTEM PUBLIC ${LUA_INCLUDE})
target_link_libraries(tunefork_host PUBLIC ${LUA_LIBRARY} ${CJSON_LIBRARY} ZLIB::ZLIB m ${CMAKE_DL_LIBS})
set_source_files_properties(tuner/base/install.c PROPERTIES COMPILE_DEFINITIONS
  "TUNEFORK_VERSION=\"${PROJECT_VERSION}\";TUNEFORK_SOURCE_FOLDER=\"${PROJECT_SOURCE_DIR}\"")

add_executable(tune tuner/cli/main.c)
target_link_libraries(tune PRIVATE tunefork_host)

function(add_worker name folders)
  sources_in(sources ${folders})
  if(NOT sources MATCHES "main\\.c")
    return()
  endif()
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${name} SYSTEM PRIVATE ${CUDA_ROOT}/include)
  target_link_directories(${name} PRIVATE ${CUDA_ROOT}/lib64)
  target_link_libraries(${name} PRIVATE tunefork_host ${ARGN})
endfunction()
add_worker(tune-compile-worker tuner/compile/worker nvrtc)
add_worker(tune-gpu-worker "tuner/gpu/worker;references" -L${CUDA_ROOT}/lib64/stubs cuda cupti cublas cublasLt cudnn)

enable_testing()
add_subdirectory(tests)
