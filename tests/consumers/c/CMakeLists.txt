cmake_minimum_required(VERSION 3.20)
project(c_consumer LANGUAGES C CXX)
include(../tunefork.cmake)
find_package(CUDAToolkit REQUIRED)

tunefork_export(batch_norm SPACE batch_norm FORMAT c FROM ${WINNERS} SHAPES small PRECISIONS fp32)
tunefork_export(tuned SPACE batch_norm FORMAT defines FROM ${WINNERS} SHAPES small PRECISIONS fp32)

# The same program as C99 and as C++11.
configure_file(main.c main.cpp COPYONLY)
add_executable(c_consumer main.c)
add_executable(cpp_consumer ${CMAKE_CURRENT_BINARY_DIR}/main.cpp)
foreach(program c_consumer cpp_consumer)
  set_target_properties(${program} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF CXX_STANDARD 11 CXX_EXTENSIONS OFF)
  target_compile_options(${program} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)
  target_link_libraries(${program} PRIVATE batch_norm tuned CUDA::cuda_driver m)
endforeach()
