# shellcheck shell=bash
# For checks and benchmarks that tune with the fake workers. Source scripts/common.sh first.

# shellcheck disable=SC2154 # common.sh sets root.
build_fakes() {
    local target
    need_test_tools
    for target in tune fake_gpu_worker fake_compile_worker; do build "$root/build" "$target"; done
}

# Moves into a folder that goes when the script ends, with `tune` on PATH and valley.lua at hand.
enter_scratch() {
    make_scratch
    cd "$scratch" || exit
    cp "$root/tests/data/nightly/valley.lua" .
    export PATH=$root/build:$PATH TUNEFORK_CACHE=$scratch/cache TUNEFORK_GPU_WORKER=$root/build/tests/fake_gpu_worker \
        TUNEFORK_COMPILE_WORKER=$root/build/tests/fake_compile_worker TUNEFORK_SANITIZER=$root/tests/support/fake_sanitizer
}
