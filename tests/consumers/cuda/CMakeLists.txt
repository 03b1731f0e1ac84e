cmake_minimum_required(VERSION 3.20)
# These are for the program's own kernels. The exports hold cubins for the GPUs that were tuned.
set(CMAKE_CUDA_ARCHITECTURES 90a CACHE STRING "")
project(cuda_consumer LANGUAGES CXX CUDA)
include(../tunefork.cmake)
find_package(CUDAToolkit REQUIRED)

# Two exports of one task, which hold several configurations of the same kernels.
tunefork_export(fastest SPACE gemm_gelu FORMAT cuda FROM ${WINNERS} SHAPES small PRECISIONS fp32)
tunefork_export(portable SPACE gemm_gelu FORMAT cuda FROM ${WINNERS} SHAPES small PRECISIONS fp32 FAMILIES simt)

add_executable(cuda_consumer main.cu)
target_compile_features(cuda_consumer PRIVATE cuda_std_17)
target_compile_options(cuda_consumer PRIVATE --Werror=all-warnings -Xcompiler=-Wall,-Wextra,-Werror)
target_link_libraries(cuda_consumer PRIVATE fastest portable CUDA::cuda_driver)
