/* A bug in a copy of a shipped kernel is refused, where the untouched copy passes. */
#include "base/install.h"
#include "emulated.h"

typedef struct {
    const char *before, *after;
    const char *outcome, *detail;
} Bug;

static void check_copy(const char *arch, const char *options, const Bug *bug) {
    assert_status(RUN("rm", "-rf", "out"), 0);
    bool is_right = text_equal(bug->outcome, "timed");
    Tuned tuned = emulated_tune(arch, "search_spaces/linear_gelu.lua", "linear_gelu",
                                test_format("--budget 1 --precision tf32 %s", options), is_right ? 0 : 1);
    const cJSON *trial = tuned.trials->child;
    expect_trial(&tuned, trial, (Fate){json_string(trial, "shape", ""), bug->before, bug->outcome, bug->detail});
    conclude(&tuned);
}

static void plant_each(const char *kernel, const char *arch, const char *options, const Bug *bugs, size_t count) {
    assert_status(
        RUN("cp", "-r", install_data(test_arena(), "search_spaces"), install_data(test_arena(), "kernels"), "."), 0);
    check_copy(arch, options, &(Bug){"the untouched copy", "", "timed", "*"});
    const char *source = test_read(kernel);
    for (const Bug *bug = bugs; bug < bugs + count; bug++) {
        const char *at = strstr(source, bug->before);
        if (!at)
            fail_msg("%s no longer has '%s'; plant that bug in another way", kernel, bug->before);
        test_write(kernel, test_format("%.*s%s%s", (int)(at - source), source, bug->after, at + strlen(bug->before)));
        check_copy(arch, options, bug);
    }
}

DEFINE_TEST(in_the_portable_core) {
    static const Bug bugs[] = {
        {"__syncthreads(); // this step has arrived", "//", "wrong", "*"},
        {"cp_async_wait<STAGES - 2>", "cp_async_wait<STAGES - 1>", "wrong", "*"},
        {"[own_k / 4 ^ row % 2]", "[own_k / 4]", "wrong", "*"},
        {"first_k + own_k < k", "first_k + own_k <= k", "wrong", "*"},
    };
    plant_each("kernels/gemm/mma.cuh", "sm_80", "--family mma --shape m=37,k=131,n=43", bugs, COUNT_OF(bugs));
}

DEFINE_TEST(in_the_hopper_core) {
    static const Bug bugs[] = {
        {"wgmma_wait<1>();", "wgmma_wait<2>();", "fault", "*changed while a wgmma was reading it*"},
        {"wgmma_descriptor<ROW_BYTES>(stage.b[0])", "wgmma_descriptor<ROW_BYTES / 2>(stage.b[0], 8 * ROW_BYTES)",
         "wrong", "*"},
    };
    plant_each("kernels/gemm/hopper.cuh", "sm_90", "--family hopper --set slices=1 --shape m=37,k=420,n=43", bugs,
               COUNT_OF(bugs));
}

RUN_TESTS(TEST(in_the_portable_core), TEST(in_the_hopper_core))
