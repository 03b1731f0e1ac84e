// The entries of the lists that a module exports.
#pragma once

namespace emulator {

// In the order of PassedKind.
template <class T> constexpr int passed_kind = __is_class(T) || __is_union(T) ? 2 : 0;
template <> constexpr int passed_kind<float> = 1;
template <> constexpr int passed_kind<double> = 1;

template <class... T> constexpr EmulatorParameter parameters[] = {{passed_kind<T>, sizeof(T)}..., {}};

template <class T> T argument(const void *bytes) {
    alignas(T) unsigned char aligned[sizeof(T)];
    __builtin_memcpy(aligned, bytes, sizeof(T));
    return *reinterpret_cast<T *>(aligned);
}

// Braces evaluate the arguments from left to right.
template <auto Kernel, class... Parameters> struct Call {
    Call(const Parameters &...arguments) {
        Kernel(arguments...);
    }
    static void run(const void *const *next) {
        Call{argument<Parameters>(*next++)...};
    }
};

template <auto Kernel, class... Parameters>
constexpr EmulatorKernel describe(const char *name, void (*)(Parameters...)) {
    return {name, Call<Kernel, Parameters...>::run, sizeof...(Parameters), parameters<Parameters...>};
}

} // namespace emulator

#define EMULATOR_KERNEL(...) emulator::describe<__VA_ARGS__>(#__VA_ARGS__, __VA_ARGS__)
#define EMULATOR_SYMBOL(...)                                                                                           \
    EmulatorSymbol {                                                                                                   \
#__VA_ARGS__, &__VA_ARGS__, sizeof(__VA_ARGS__)                                                                \
    }
