// CUDA's indices, barriers, warp operations and memory operations. One thread runs at a time, so each access is atomic.
#pragma once

extern "C" const uint3 threadIdx, blockIdx;
extern "C" const dim3 blockDim, gridDim;
constexpr int warpSize = 32;

namespace emulator {

// Keeps an argument from taking part in deduction.
template <class T> struct Identity { using Type = T; };
template <class T> using Same = typename Identity<T>::Type;

template <class T> T shuffle(unsigned mask, T value, int source_lane) {
    unsigned long long bits = 0;
    static_assert(sizeof value <= sizeof bits);
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = emulator_shuffle(mask, bits, source_lane);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// Calls `visit(lane, value)` for each lane that takes part.
template <class Visit> void gather(unsigned mask, unsigned long long value, Visit visit) {
    unsigned long long values[32];
    for (unsigned lanes = emulator_gather(mask, value, values); lanes; lanes &= lanes - 1)
        visit(__builtin_ctz(lanes), values[__builtin_ctz(lanes)]);
}

// A thread that changes nothing may be waiting for another.
template <class T> T exchange(T *address, Same<T> value) {
    T old = *address;
    *address = value;
    if (__builtin_memcmp(&old, &value, sizeof old) == 0)
        emulator_poll();
    return old;
}

} // namespace emulator

// clang-format off
inline void __syncthreads() { emulator_barrier(0, 0, false); }
inline int __syncthreads_count(int predicate) { return emulator_barrier(0, 0, predicate); }
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { emulator_sync_warp(mask); }
inline void __threadfence() { emulator_poll(); }
inline void __threadfence_block() { emulator_poll(); }
inline void __threadfence_system() { emulator_poll(); }
inline void __nanosleep(unsigned) { emulator_sleep(); }
inline long long clock64() { return emulator_clock(); }
inline long clock() { return emulator_clock(); }
[[noreturn]] inline void __trap() { emulator_fault("the kernel trapped"); }
// Lanes never run together here, which CUDA allows.
inline unsigned __activemask() { return 1u << emulator_lane(); }

inline size_t __cvta_generic_to_shared(const void *pointer) { return emulator_shared_address(pointer); }
inline void *__cvta_shared_to_generic(size_t address) { return emulator_shared_pointer(address); }

template <class T> T __ldg(const T *address) { return *address; }
template <class T> T __ldca(const T *address) { return *address; }
template <class T> T __ldcg(const T *address) { return *address; }
template <class T> T __ldcs(const T *address) { return *address; }
template <class T> T __ldlu(const T *address) { return *address; }
template <class T> T __ldcv(const T *address) { return emulator_poll(), *address; }
template <class T> void __stwb(T *address, emulator::Same<T> value) { *address = value; }
template <class T> void __stcg(T *address, emulator::Same<T> value) { *address = value; }
template <class T> void __stcs(T *address, emulator::Same<T> value) { *address = value; }
template <class T> void __stwt(T *address, emulator::Same<T> value) { *address = value; }

#define EMULATOR_ATOMIC(NAME, ...)                                                                                     \
    template <class T> T NAME(T *address, emulator::Same<T> value) {                                                   \
        const T old = *address;                                                                                        \
        return emulator::exchange(address, __VA_ARGS__);                                                               \
    }
EMULATOR_ATOMIC(atomicExch, value)
EMULATOR_ATOMIC(atomicAdd, old + value)
EMULATOR_ATOMIC(atomicSub, old - value)
EMULATOR_ATOMIC(atomicMin, min(old, value))
EMULATOR_ATOMIC(atomicMax, max(old, value))
EMULATOR_ATOMIC(atomicAnd, old & value)
EMULATOR_ATOMIC(atomicOr, old | value)
EMULATOR_ATOMIC(atomicXor, old ^ value)
EMULATOR_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
// clang-format on

template <class T> T atomicCAS(T *address, emulator::Same<T> expected, emulator::Same<T> value) {
    return emulator::exchange(address, *address == expected ? value : *address);
}

template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return emulator::shuffle(mask, value, (emulator_lane() & -width) | (source & (width - 1)));
}

template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32) {
    const unsigned lane = emulator_lane();
    return emulator::shuffle(mask, value, lane % width >= distance ? lane - distance : lane);
}

template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32) {
    const unsigned lane = emulator_lane();
    return emulator::shuffle(mask, value, lane % width + distance < width ? lane + distance : lane);
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int flips, int width = 32) {
    const int lane = emulator_lane(), source = lane ^ (flips & 31);
    return emulator::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
    unsigned lanes = 0;
    emulator::gather(mask, predicate != 0, [&](int lane, unsigned vote) { lanes |= vote << lane; });
    return lanes;
}

inline int __any_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, predicate) != 0;
}

inline int __all_sync(unsigned mask, int predicate) {
    return __ballot_sync(mask, !predicate) == 0;
}

template <class T> unsigned __match_any_sync(unsigned mask, T value) {
    unsigned long long own = 0;
    unsigned lanes = 0;
    __builtin_memcpy(&own, &value, sizeof value);
    emulator::gather(mask, own, [&](int lane, unsigned long long other) { lanes |= unsigned(other == own) << lane; });
    return lanes;
}

#define EMULATOR_REDUCE(NAME, START, ...)                                                                              \
    template <class T> T NAME(unsigned mask, T value) {                                                                \
        T total = START;                                                                                               \
        emulator::gather(mask, value, [&](int, T other) { total = __VA_ARGS__; });                                     \
        return total;                                                                                                  \
    }
EMULATOR_REDUCE(__reduce_add_sync, 0, total + other)
EMULATOR_REDUCE(__reduce_min_sync, value, min(total, other))
EMULATOR_REDUCE(__reduce_max_sync, value, max(total, other))
EMULATOR_REDUCE(__reduce_and_sync, value, other &total)
EMULATOR_REDUCE(__reduce_or_sync, 0, total | other)
EMULATOR_REDUCE(__reduce_xor_sync, 0, total ^ other)
