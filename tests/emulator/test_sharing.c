/* What the worker does round a search: its audit of the task, and its share of a GPU's memory. */
#include <signal.h>

#include "emulated.h"
#include "support/toy.h"

/* Other values of `near` hardly move its mean, a factor leaves `mask` as it is, and `x` is positive until stressed. */
static const char SCRIPT[] =
    "return task { name = 'quiet', shapes = { s = { n = 512 } },\n"
    "  tensors = function(s) return {\n"
    "    near = input('f32', s.n):from(uniform(0.999, 1.001)), mask = input('bool', 4):promised(values { 1, 0, 1, 1 "
    "}),\n"
    "    x = input('f32', 4):from(uniform(0, 1)), idle = input('f32', 4), y = output('f32', 4), z = output('f32', 4) "
    "}\n"
    "  end,\n"
    "  reference = function(t) return { y = ref.where(t.mask, ref.mean(t.near, 1), 0), z = ref.relu(t.x) } end }";
static const char OPTIONS[] = "--precision tf32 --set method=plain --no-baseline";

DEFINE_TEST(the_audit_warns_only_of_the_input_that_no_set_would_show) {
    Tuned tuned = emulated_tune("sm_80", test_write("quiet.lua", SCRIPT), "quiet", OPTIONS, 0);
    conclude(&tuned);
    const cJSON *warnings = test_json_at(tuned.results, "0.validation.warnings");
    assert_int_equal(json_count(warnings), 1);
    assert_contains(shown(warnings), "does not notice when the input 'idle' changes");
    assert_null(json_get(tuned.results->child, "baseline"));
    assert_true(test_json_at(tuned.results, "0.profile.gpu_work.vet.checking")->valueint > 10);
}

static Process *start_sharing(const char *name, const char *options) {
    return START("sh", "-c",
                 test_format("exec %s --space quiet.lua --gpu 0 --no-sanitize --out %s %s %s >%s.log 2>&1", tune_path(),
                             name, OPTIONS, options, name));
}

/* The first run is stopped while it holds its problem. The second has enough jobs to compile the worker's kernels as
 * several units. */
DEFINE_TEST(a_run_waits_for_another_to_free_the_memory) {
    test_write("quiet.lua", SCRIPT);
    test_setenv("TUNEFORK_GPU_WORKER", test_program("emulator_gpu_worker"));
    test_setenv("TUNEFORK_COMPILE_WORKER", test_program("emulator_compile_worker"));
    test_setenv("TUNEFORK_CACHE", test_program("cubins"));
    test_setenv("TUNEFORK_EMULATED_SHARED_BYTES", "100000000");
    Process *first = start_sharing("first", "--jobs 1 --shape n=512 --shape n=511 --shape n=510");
    process_await(first, "first.log", "does not notice", 1);
    process_signal(first, SIGSTOP);
    Process *second = start_sharing("second", "--jobs 8");
    process_await(second, "second.log", "waiting for other runs to free its memory", 1);
    assert_null(strstr(test_read("second.log"), "winner"));
    process_signal(first, SIGKILL);
    assert_status(process_finish(second), 0);
    assert_contains(test_read("second.log"), "winner");
}

RUN_TESTS(TEST(the_audit_warns_only_of_the_input_that_no_set_would_show),
          TEST(a_run_waits_for_another_to_free_the_memory))
