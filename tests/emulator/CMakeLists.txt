# The emulator's two workers, and `emulated-tune`, which runs `tune` with them. See docs/emulator.md.
sources_in(runtime_sources runtime)
add_library(emulator_runtime OBJECT ${runtime_sources})
target_include_directories(emulator_runtime PUBLIC . include)
target_link_libraries(emulator_runtime PUBLIC tunefork_host)
target_compile_options(emulator_runtime PRIVATE -O3 -fno-strict-aliasing)
# Kernels find the runtime and the C library's mathematics in the program that loads them.
target_link_options(emulator_runtime PUBLIC LINKER:--no-as-needed)

sources_in(compiler_sources compiler)
add_executable(emulator_compile_worker ${compiler_sources})

# The real worker, but for the two files that read hardware counters.
sources_in(worker_sources ${PROJECT_SOURCE_DIR}/tuner/gpu/worker)
list(FILTER worker_sources EXCLUDE REGEX "/(counters|metrics)\\.c$")
sources_in(driver_sources driver)
set_source_files_properties(${driver_sources} PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd;-Wno-unused-parameter")
add_executable(emulator_gpu_worker ${worker_sources} ${driver_sources})
target_include_directories(emulator_gpu_worker PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(emulator_gpu_worker SYSTEM PRIVATE ${CUDA_INCLUDE_FOLDERS}
                           ${PROJECT_SOURCE_DIR}/tuner/gpu/worker/cupti_in_c)
target_link_libraries(emulator_gpu_worker PRIVATE pthread)
target_link_options(emulator_gpu_worker PRIVATE LINKER:--wrap=flock,--wrap=usleep)

foreach(worker emulator_compile_worker emulator_gpu_worker)
  target_link_libraries(${worker} PRIVATE emulator_runtime)
  set_target_properties(${worker} PROPERTIES ENABLE_EXPORTS ON RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/..)
endforeach()

# The driver alone, on which an exported PyTorch module runs its kernels with the processor's tensors.
sources_in(base_sources ${PROJECT_SOURCE_DIR}/tuner/base)
list(FILTER base_sources INCLUDE REGEX "/(digest|error|file|memory|text)\\.c$")
list(FILTER driver_sources EXCLUDE REGEX "/(counters|library)\\.c$")
add_library(emulator_driver SHARED ${driver_sources} ${runtime_sources} ${base_sources})
target_include_directories(emulator_driver PRIVATE . include ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tuner)
target_include_directories(emulator_driver SYSTEM PRIVATE ${CUDA_INCLUDE_FOLDERS} ${CJSON_INCLUDE} ${XXHASH_INCLUDE}
                           ${PROJECT_SOURCE_DIR}/tuner/gpu/worker/cupti_in_c)
target_compile_options(emulator_driver PRIVATE -fno-strict-aliasing)
target_link_libraries(emulator_driver PRIVATE m)
target_link_options(emulator_driver PRIVATE LINKER:--no-as-needed,--no-undefined)
set_target_properties(emulator_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

configure_file(emulated-tune ../emulated-tune COPYONLY)
add_custom_target(emulator DEPENDS tune emulator_compile_worker emulator_gpu_worker)
