/* Scripts with stages, --weights, and what the other commands make of a tuned network. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "script/stages.h"
#include "support/net.h"
#include "support/own_kernels.h"

static const char frame[] =
    "local function run(t, more)\n"
    "  return launch { code = '', kernel = 'k', grid = 1, block = 1, args = { t.y, more }, dependent = DEPENDENT }\n"
    "end\n"
    "local fields = { name = 'part', dimensions = { 'n' }, reference = function(t) return run(t) end,\n"
    "  tensors = function(s) return { x = input('f32', s.n), y = output('f32', s.n) } end,\n"
    "  plan = function(_, s, t) return run({ y = t.y:at(1) }, scratch('f32', s.n)) end }\n"
    "%s\n"
    "local part = stage(fields)\n"
    "local function call(x, y, n) return part { label = 'first', shape = { n = n or 8 }, tensors = { x = x, y = y } } "
    "end\n"
    "return task { name = 'whole', shapes = { only = { n = 16 } }, tensors = fields.tensors,\n"
    "  plan = function(_, s, t) return %s end }\n";

static const char *write_script(const char *changes, const char *plan, bool dependent) {
    return test_write("whole.lua", test_format("local DEPENDENT = %s %s", dependent ? "true" : "false",
                                               test_format(frame, changes, plan)));
}

DEFINE_TEST(bad_stages_and_calls_are_named_with_their_line) {
    static const char *const cases[][3] = {
        {"fields.name = 'main'", "{}", "whole.lua:8: a stage's name has only letters"},
        {"fields.reference = nil", "{}", "whole.lua:8: stage 'part' needs a reference"},
        {"stage(fields)", "{}", "whole.lua:8: the script has two stages named 'part'"},
        {"fields.shapes = {}", "{}", "unknown stage field 'shapes'"},
        {"", "stage { name = 'late', tensors = print, reference = print, plan = print }",
         "must be declared as the script loads"},
        {"", "part { tensors = {} }", "whole.lua:11: the shape of a call of stage 'part' lacks the dimension 'n'"},
        {"", "call(t.x, 3)", "'y' in a call of stage 'part' must be a buffer"},
        {"", "call(t.x, nil)", "whole.lua:11: 'y' in the call 'first' is missing"},
        {"", "part { shape = { n = 8 }, tensors = { x = t.x, y = t.y, z = t.x } }",
         "unknown tensor in the call 'part': 'z'"},
        {"", "call(t.x, scratch('f16', 64))", "'y' in the call 'first' must be f32, not f16"},
        {"", "call(t.x, t.y:at(12))", "takes 32 bytes, but its buffer has 16 left"},
        {"", "call(t.x, t.y:at(1))", "starts at byte 4, which is no multiple of 16"},
        {"", "call(t.x, t.x)", "is written, but the task's 'x' is read-only"},
        {"fields.plan = function(_, _, t) return AGAIN(t.x, t.y) end",
         "(function() AGAIN = call return call(t.x, t.y) end)()", "can be called only in a task's plan"},
        {"", "call(t.x, t.y, 0)",
         "whole.lua:5: size 1 of this input must be from 1 to 2^53, not 0 (in the call 'first' of part(n=0))"},
        {"fields.reference = function() return { y = constant(0) } end", "call(t.x, t.y)", "cannot be fixed answers"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(TUNE("check", "--space", write_script(cases[i][0], cases[i][1], false)), 2, cases[i][2]);
}

/* The default plan, with the "problem" in it. */
static cJSON *plan_of(const char *path) {
    Error error;
    Device device;
    Shape shape;
    Plan plan;
    Space *space = space_load(path, &error);
    assert_true(space && device_typical("sm_90", &device, &error) && space_shape(space, "only", &shape, &error));
    Instance *instance = instance_open(space, &shape, PRECISION_FP32, &device, WHOLE_SPACE, &error);
    assert_true(instance && instance_plan(instance, instance->default_config, test_arena(), &plan, &error));
    cJSON *json = test_keep(plan_encode(&plan));
    json_set(json, "problem", problem_encode(&instance->problem));
    instance_close(instance);
    space_free(space);
    return json;
}

DEFINE_TEST(calls_are_bound_and_share_scratch_unless_they_may_overlap) {
    const char *calls = "{ call(t.x, t.y:at(8)), call(t.x, t.y, 16), fill { buffer = t.y }, call(t.x, t.y, 4) }";
    cJSON *plan = plan_of(write_script("", calls, false));
    assert_json(plan, "steps.0.arguments.0",
                "{\"buffer\":\"tensor\",\"index\":1,\"offset_bytes\":36,\"element\":\"f32\"}");
    assert_json(plan, "scratch_bytes", "[64]");
    assert_int_equal(json_count(json_get(plan, "units")), 1);
    plan = plan_of(write_script("", calls, true));
    assert_json(plan, "scratch_bytes", "[32,64]");
    assert_json(plan, "steps.3.arguments.1.index", "0");
}

DEFINE_TEST(weights_are_not_ramped) {
    cJSON *plan =
        plan_of(write_script("fields.tensors = function(s) return { w = input('f32', 4):weight():from(normal()),"
                             " x = input('f32', s.n), y = output('f32', s.n) } end",
                             "run(t)", false));
    assert_json(plan, "problem.sets.1.name", "ramp");
    assert_json(plan, "problem.sets.1.inputs.0.ramped", "false");
    assert_json(plan, "problem.sets.1.inputs.1.ramped", "true");
}

DEFINE_TEST(check_counts_and_compiles_stages_and_options_narrow_them) {
    Run run =
        TUNE("check", "--space=perceptron", "--compile=1", "--set=linear.lanes=4,8", "--family=linear.main", "--json");
    assert_status(run, 0);
    cJSON *stages = json_get(test_json(run.out), "stages");
    assert_int_equal(json_count(stages), 3);
    assert_json(stages, "0.allowed", "24");
    assert_json(stages, "2.compiled.0.outcome", "compiled");
    assert_contains(TUNE("check", "--space=perceptron").out, "outputs=256,relu=1), problem 1 of 3: 60 of 60");
    assert_fails(TUNE("check", "--space=perceptron", "--family=simt"), 2, "perceptron has main, linear.main");
}

static void write_npy(const char *path, const char *shape, char filler) {
    const char *header = test_format("{'descr': '<f4', 'fortran_order': False, 'shape': %s}\n", shape);
    Text text = {0};
    text_add_bytes(&text, (const char[]){'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, (char)strlen(header), 0}, 10);
    text_add(&text, header);
    for (size_t i = 0; i < 32 * sizeof(float); i++)
        text_add_bytes(&text, &filler, 1);
    assert_true(file_replace(path, text.data, text.length, FILE_DISPOSABLE, &(Error){0}));
    text_free(&text);
}

DEFINE_TEST(weights_that_are_missing_or_misshapen_are_named) {
    net_write("");
    assert_fails(TOY("--weights=nowhere"), 2, "--weights: there is no file or folder nowhere");
    write_npy("saved/other.npy", "(4, 8)", 1);
    assert_fails(TOY("--weights=saved"), 2, "saved/w.npy: cannot read");
    write_npy("saved/w.npy", "(8, 4)", 1);
    assert_fails(TOY("--weights=saved"), 2, "w.npy: its shape is [8, 4], not [4, 8] as at --shape n=32");
    assert_fails(TOY("--weights=saved/w.npy"), 2, "it is not a safetensors file");
    assert_true(file_replace("empty.safetensors", "\2\0\0\0\0\0\0\0{}", 10, FILE_DISPOSABLE, &(Error){0}));
    assert_fails(TOY("--weights=empty.safetensors"), 2, "unknown tensor 'w'");
    assert_true(file_replace("cut.safetensors", "\x50\0\0\0\0\0\0\0{\"", 10, FILE_DISPOSABLE, &(Error){0}));
    assert_fails(TOY("--weights=cut.safetensors"), 2, "cut short: 2 of 80 bytes of its header");
    assert_true(
        file_replace("wrapped.safetensors", "\17\0\0\0\0\0\0\0{\"module.w\":{}}", 23, FILE_DISPOSABLE, &(Error){0}));
    assert_fails(TOY("--weights=wrapped.safetensors"), 2, "but has 'module.w'; save it without the prefix");
    test_write("model.pt", "PK\3\4 and more");
    assert_fails(TOY("--weights=model.pt"), 2, "a zip archive, as torch.save");
    assert_fails(TUNE("check", "--space=stencil", "--weights=saved"), 2, "marks no input with :weight()");
}

DEFINE_TEST(weights_that_are_not_finite_are_named_before_any_shape_is_tuned) {
    static const struct {
        const char *stored, *type;
        uint64_t last_bits;
        const char *verdict;
    } cases[] = {
        {"f4", "f32", 0xFFC00000, "NaN"},
        {"f4", "f32", 0xFF800000, "infinite"},
        {"f4", "f32", 0xFF7FFFFF, NULL},
        {"f2", "f32", 0x7C01, "NaN"},
        {"f2", "bf16", 0x7C00, "infinite"},
        {"f2", "f16", 0xFBFF, NULL},
        {"f8", "f64", 0x7FF8000000000000, "NaN"},
        {"f8", "f32", 0x47F0000000000000, "too large for f32"},
        {"f4", "f16", 0x477FF000, "too large for f16"},
        {"f4", "f16", 0x477FEFFF, NULL},
        {"f4", "bf16", 0x7F7F8000, "too large for bf16"},
        {"i4", "f32", 0xFFFFFFFF, NULL},
    };
    test_write_npy("saved/w1.npy", "{'descr': '<f4', 'shape': (8,)}", (float[8]){1}, 32);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        toy_write("{ 5000 }", test_format("toy.shapes = { a = { n = 1 }, b = { n = 2 } }\n"
                                          "toy.tensors = function(s) return { y = output('f32', 32),"
                                          " ['w' .. s.n] = input('%s', 8):weight() } end",
                                          cases[i].type));
        size_t width = (size_t)(cases[i].stored[1] - '0');
        char elements[64] = {0};
        memcpy(elements + 7 * width, &cases[i].last_bits, width);
        test_write_npy("saved/w2.npy", test_format("{'descr': '<%s', 'shape': (8,)}", cases[i].stored), elements,
                       8 * width);
        Run checked = TUNE("check", "--space=toy.lua", "--weights=saved");
        assert_status(checked, cases[i].verdict ? 2 : 0);
        if (!cases[i].verdict)
            continue;
        assert_contains(checked.err, "'w2' from ");
        assert_contains(checked.err, test_format("w2.npy: element 7 is %s", cases[i].verdict));
        assert_fails(TOY("--weights=saved"), 2, checked.err);
        assert_false(file_exists(TOY_JOURNAL));
    }
}

DEFINE_TEST(other_weights_are_measured_anew_and_exports_do_not_need_them) {
    net_write("");
    write_npy("saved/w.npy", "(4, 8)", 1);
    assert_json(toy_result(TOY("--weights=saved")), "provenance.weights", "saved");
    assert_json(toy_result(TOY("--weights=saved")), "new_trials", "0");
    write_npy("saved/w.npy", "(4, 8)", 2);
    assert_json(toy_result(TOY("--weights=saved")), "new_trials", "6");
    assert_status(RUN("rm", "-r", "saved"), 0);
    assert_status(TUNE("export", "--space=toy.lua", "--format=defines", "-o", "toy.h"), 0);
}

static const char *exported(const char *format, const char *path) {
    assert_status(TUNE("export", "--space=toy.lua", "--format", format, "-o", path), 0);
    return test_read(path);
}

DEFINE_TEST(exports_have_each_stages_winner) {
    net_write("");
    use_real_compiler_and_fake_gpu();
    toy_result(TOY(NULL));
    assert_contains(exported("defines", "defines.h"), "#define TOY_SMALL_FP32_DENSE_SIZE_100_V 3\n");
    assert_contains(exported("cuda", "winner.cuh"), "-DCODE=3");
    assert_lacks(test_read("winner.cuh"), "-DCODE=1");
    assert_contains(exported("c", "toy.h"), json_string(json_get(toy_stored(), "winner"), "plan_key", "?"));
    assert_contains(exported("torch", "toy.py"), "6000");
    assert_contains(exported("csv", "toy.csv"), ",main,pool(size=10),");
    assert_contains(exported("t4", "toy.json"), "\"tunefork_stage\": \"pool(size=10)\"");
}

DEFINE_TEST(the_sanitizer_and_a_sharded_night_see_whole_networks) {
    net_write("");
    test_write("bin/compute-sanitizer", "#!/bin/sh\nwhile [ $# -gt 3 ]; do shift; done\nexec \"$@\"\n");
    assert_status(RUN("chmod", "+x", "bin/compute-sanitizer"), 0);
    test_setenv("PATH", test_format("%s:%s", test_path("bin"), getenv("PATH")));
    assert_json(toy_result(TOY("--sanitize", "--out=checked")), "validation.sanitized", "true");
    assert_int_equal(toy_logged("launch "), 2);
    test_write("night.lua",
               "return { tasks = { 'toy.lua' }, out = 'reports', architectures = { h100 = { shards = 2 } } }");
    assert_status(TUNE("nightly", "night.lua"), 0);
    assert_json(toy_stored(), "winner.span_us", "12.4");
}

DEFINE_TEST(a_sanitizer_that_outlasts_the_time_is_left_to_the_next_run) {
    net_write("");
    const char *script = "#!/bin/sh\nwhile [ $# -gt 3 ]; do shift; done\n%s exec \"$@\"\n";
    test_write("sanitizer", test_format(script, "FAKE_TROUBLE=silence,launch"));
    assert_status(RUN("chmod", "+x", "sanitizer"), 0);
    test_setenv("TUNEFORK_SANITIZER", test_path("sanitizer"));
    assert_json(toy_result(TOY("--time=1s")), "validation.unsanitized", "late");
    test_write("sanitizer", test_format(script, ""));
    assert_status(RUN("chmod", "+x", "sanitizer"), 0);
    assert_json(toy_result(TOY("--time=1s")), "validation.sanitized", "true");
}

DEFINE_TEST(bench_reports_and_comparisons_see_the_stages) {
    net_write("");
    Run first = TUNE("--space=toy.lua", "--out=old", "--set=dense.v=1,2");
    assert_contains(first.out, "dense1          2  16.00 us   97.6%      -  20.00 us     1.25x       2  main v=2");
    toy_result(TOY(NULL));
    assert_json(toy_result(TUNE("bench", "--space=toy.lua", "--json")), "span_us", "12.4");
    Run report = TUNE("report", "--format=markdown");
    assert_contains(report.out, "| dense1 | 2 | 12.00 us | 96.8% | - | 20.00 us | 1.67x | 3 | main v=3 |");
    assert_lacks(report.out, "no winner");
    assert_contains(TUNE("report", "--format=html").out, "\"part\":true");
    Run comparison = TUNE("compare", "old", "reports");
    assert_contains(comparison.out, "the variants of the winner's stages");
    assert_contains(TUNE("replay", TOY_JOURNAL, "--shape=dense(size=100)").out, "dense(size=100)");
}

DEFINE_TEST(a_t4_file_replays_one_problem_at_a_time) {
    net_write("");
    toy_result(TOY(NULL));
    exported("t4", "toy.t4");
    assert_contains(TUNE("replay", "toy.t4", "--shape=dense(size=100)").out, "3 of 3 configurations");
    assert_contains(TUNE("replay", "toy.t4", "--shape=pool(size=10)").out, "2 of 2 configurations");
    assert_contains(TUNE("replay", "toy.t4", "--shape=small").out, "1 of 1 configurations");
    assert_fails(TUNE("replay", "toy.t4", "--shape=pool"), 2, " --shape pool(size=10) --precision fp32");
}

DEFINE_TEST(a_provisional_result_is_marked_and_yields_in_a_merge) {
    net_write("");
    toy_result(TOY("--out=finished"));
    toy_result(TOY("--set=dense.v=1"));
    assert_status(RUN("sed", "-i", "s/\"validated\": true,/& \"provisional\": true,/; s/\"date\": \"2/\"date\": \"3/",
                      TOY_WINNERS),
                  0);
    Run export = TUNE("export", "--space=toy.lua", "--format=defines", "-o", "-");
    assert_contains(export.out, ", provisional\n");
    assert_contains(export.err, "did not finish; its best so far is exported. To finish, run: tune --space toy.lua");
    assert_contains(TUNE("compare", "finished", "reports").out, "the new run did not finish");
    assert_contains(TUNE("compare", "reports", "finished").out, "the old run did not finish");
    assert_status(TUNE("merge", "finished", "--out=reports"), 0);
    assert_json(toy_stored(), "winner.span_us", "12.4");
}

RUN_TESTS(TEST(bad_stages_and_calls_are_named_with_their_line),
          TEST(calls_are_bound_and_share_scratch_unless_they_may_overlap), TEST(weights_are_not_ramped),
          TEST(check_counts_and_compiles_stages_and_options_narrow_them),
          TEST(weights_that_are_missing_or_misshapen_are_named),
          TEST(weights_that_are_not_finite_are_named_before_any_shape_is_tuned),
          TEST(other_weights_are_measured_anew_and_exports_do_not_need_them), TEST(exports_have_each_stages_winner),
          TEST(the_sanitizer_and_a_sharded_night_see_whole_networks),
          TEST(a_sanitizer_that_outlasts_the_time_is_left_to_the_next_run),
          TEST(bench_reports_and_comparisons_see_the_stages), TEST(a_t4_file_replays_one_problem_at_a_time),
          TEST(a_provisional_result_is_marked_and_yields_in_a_merge))
