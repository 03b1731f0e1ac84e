/* A bad candidate is recorded and the run goes on; trouble with the device is never blamed on a candidate. */
#include <dlfcn.h>

#include "gpu/suite.h"

/* Drivers differ in the error that they give a trap. */
#define TRAPPED "* (CUDA_ERROR_*)"

static void expect_replacements(Tuned *tuned, const char *shape, int count) {
    double replaced = json_number(json_get(result_at(tuned, shape), "profile"), "workers_replaced", -1);
    expect(tuned, replaced == count, "%s: %.0f workers were replaced, not %d", shape, replaced, count);
}

DEFINE_TEST(the_run_outlives_faults_and_hangs) {
    static const Fate fates[] = {
        {"crashes", "hang", "hang", "still running after *; --kernel-timeout sets the limit"},
        {"crashes", "null_write", "fault", "* (CUDA_ERROR_ILLEGAL_ADDRESS)"},
        {"crashes", "trap", "fault", TRAPPED},
        {"crashes", "trap_while_timed", "fault", TRAPPED},
        {"finals", "trap_in_finals", "fault", TRAPPED},
    };
    /* On a shared GPU the driver can take over half a second to report a trap. The hang lasts 3 s or more. */
    Tuned tuned = suite_tune("faults", "--shape crashes --shape finals --kernel-timeout 2s", 0);
    expect_fates(&tuned, fates, COUNT_OF(fates));
    expect_winner(&tuned, "crashes", "unharmed");
    expect_replacements(&tuned, "crashes", 4);
    expect_trial(&tuned, find_trial(&tuned, "finals", "trap_in_finals", false),
                 (Fate){"finals", "trap_in_finals, in the search", "timed", ""});
    expect_winner(&tuned, "finals", "right");
    expect_replacements(&tuned, "finals", 1);
    conclude(&tuned);
}

DEFINE_TEST(refused_launches_and_impossible_spans_do_not_win) {
    static const Fate fates[] = {
        {"refusals", "over_launch_bounds", "refused", "bounded: * launch bounds allow 128 threads a block, not 256"},
        {"refusals", "too_many_registers", "refused", "greedy: its * registers a thread * threads a block, not 1024"},
        {"refusals", "too_many_threads", "rejected", "2048 threads a block *limit of 1024*"},
        {"refusals", "too_many_to_cooperate", "refused", "bounded: * (CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)"},
        {"refusals", "too_much_scratch", "rejected", "its * of scratch memory do not fit in the GPU's memory *"},
    };
    Tuned tuned = suite_tune("faults", "--shape refusals --shape floor", 0);
    expect_fates(&tuned, fates, COUNT_OF(fates));
    expect_winner(&tuned, "refusals", "right");
    expect_replacements(&tuned, "refusals", 0);

    const cJSON *trial = find_trial(&tuned, "floor", "too_fast", true);
    const cJSON *flagged = json_get(result_at(&tuned, "floor"), "below_floor");
    expect(&tuned, json_flag(trial, "below_floor"), "the journal does not flag %s", shown(trial));
    expect(&tuned, json_count(flagged) == 1 && text_equal(variant_of(flagged->child), "too_fast"),
           "the result flags %s", shown(flagged));
    expect_said(&tuned, "is below what this GPU could do");
    expect_winner(&tuned, "floor", "right");
    conclude(&tuned);
}

DEFINE_TEST(mangled_names_work_after_a_restart_and_mistakes_are_named) {
    static const Fate fates[] = {
        {"only", "trap", "fault", TRAPPED},
        {"only", "misspelt_kernel", "compile_error", "*addd*"},
        {"only", "misspelt_constant", "compile_error", "*ofsets*"},
        {"only", "oversized_constant", "refused", "ns::offsets: it holds 16 bytes, but its buffer has 2000"},
        {"only", "too_few_arguments", "refused", "ns::add<half, 2> takes 4 arguments, but the plan passes 3"},
        {"only", "wide_argument", "refused", "argument 3 of ns::add<half, 2> must be * 4 bytes, * i64 (8 bytes)"},
        {"only", "float_argument", "refused", "argument 3 of ns::add<half, 2> must be an integer * f32 (4 bytes)"},
    };
    Tuned tuned = suite_tune("names", "", 0);
    expect_fates(&tuned, fates, COUNT_OF(fates));
    const cJSON *outcomes = json_get(result_at(&tuned, "only"), "outcomes");
    expect(&tuned, json_number(outcomes, "timed", 0) == 2, "both tiles should be timed: %s", shown(outcomes));
    expect_winner(&tuned, "only", "right");
    expect_replacements(&tuned, "only", 1);
    conclude(&tuned);
}

static void *driver_function(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *function = driver ? dlsym(driver, name) : NULL;
    assert_non_null(function);
    return function;
}

/* Calls the driver, whose header the tests do without. Zero is success. */
#define DRIVER(name, parameters, ...) assert_int_equal(((int(*) parameters)driver_function(name))(__VA_ARGS__), 0)

static void leave_gpu(void *context) {
    DRIVER("cuCtxDestroy_v2", (void *), context);
}

/* Makes this process another user of GPU 0 until the test ends. Returns the size of the GPU's memory. */
static size_t occupy_gpu(size_t bytes) {
    void *context = NULL;
    uint64_t address = 0;
    size_t total_bytes = 0;
    DRIVER("cuInit", (unsigned), 0);
    DRIVER("cuCtxCreate_v2", (void **, unsigned, int), &context, 0, 0);
    test_defer(leave_gpu, context);
    DRIVER("cuMemAlloc_v2", (uint64_t *, size_t), &address, bytes);
    DRIVER("cuDeviceTotalMem_v2", (size_t *, int), &total_bytes, 0);
    return total_bytes;
}

DEFINE_TEST(memory_that_another_process_holds_is_no_variants_fault) {
    /* The shape would fit an empty GPU with 2 GB to spare. */
    size_t megabytes = occupy_gpu(MEGABYTES(3072)) / MEGABYTES(1) - 2048;
    Tuned tuned = suite_tune("ballast", test_format("--shape megabytes=%zu", megabytes), 3);
    expect_said(&tuned, "out of GPU memory: ballast needs");
    expect(&tuned, !tuned.trials->child, "a variant was blamed: %s", shown(tuned.trials));
    conclude(&tuned);
}

DEFINE_TEST(another_user_of_the_gpu_is_recorded_and_warned_of) {
    occupy_gpu(MEGABYTES(1));
    Tuned tuned = suite_tune("ballast", "--shape light", 0);
    const cJSON *conditions = json_get(result_at(&tuned, "light"), "conditions");
    expect(&tuned, json_number(conditions, "other_processes", 0) >= 1, "the conditions are %s", shown(conditions));
    expect_said(&tuned, "had the GPU open");
    conclude(&tuned);
}

RUN_TESTS(TEST(the_run_outlives_faults_and_hangs), TEST(refused_launches_and_impossible_spans_do_not_win),
          TEST(mangled_names_work_after_a_restart_and_mistakes_are_named),
          TEST(memory_that_another_process_holds_is_no_variants_fault),
          TEST(another_user_of_the_gpu_is_recorded_and_warned_of))
