// Programmatic dependent launch: a launch marked `dependent` starts while the one before it still runs.
// Both calls do nothing before sm_90, or where the launch is an ordinary one.
#pragma once

// Lets the next launch start, once every block of this one has called or ended.
__device__ __forceinline__ void start_next_launch() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns when the previous launch has ended and its writes are visible. Do not read what it wrote through a
// `const __restrict__` pointer or __ldg: the compiler may move such a load above this call.
__device__ __forceinline__ void wait_for_previous_launch() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
