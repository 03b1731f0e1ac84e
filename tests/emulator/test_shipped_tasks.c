/* Every hand-written family of every shipped task and of its stages is validated, at tiny and odd shapes. */
#include "base/install.h"
#include "emulated.h"

static const struct {
    const char *task, *arch, *options;
} runs[] = {
    {"batch_norm", "sm_80", "--budget 2 --shape n=3,c=13,h=7,w=11"},
    {"densenet201", "sm_80", "--budget 1 --precision fp16"},
    {"densenet201", "sm_90", "--budget 1 --family staged --family dense_layers.hopper"},
    {"dilated_conv", "sm_80", "--budget 2 --shape n=2,channels=19,length=67,dilation=5"},
    {"dilated_conv", "sm_90",
     "--budget 1 --family hopper --precision fp16 --shape n=1,channels=40,length=132,dilation=7"},
    {"dilated_conv", "sm_75", "--budget 1 --family mma --precision tf32 --shape n=1,channels=19,length=35,dilation=5"},
    {"gemm_gelu", "sm_80", "--budget 3 --shape m=37,k=83,n=67"},
    {"gemm_gelu", "sm_90", "--budget 1 --family hopper --shape m=37,k=132,n=67"},
    {"gibbs", "sm_80", "--budget 2 --shape chains=131,dim=13"},
    {"gibbs", "sm_80", "--budget 1 --family auto --shape chains=5,dim=128"},
    {"lenet5", "sm_80", "--budget 24 --shape batch=9,classes=7"},
    {"linear_gelu", "sm_75", "--budget 2 --precision fp16 --shape m=71,k=83,n=37"},
    {"linear_gelu", "sm_90", "--budget 1 --family hopper --precision tf32 --shape m=71,k=132,n=37"},
};

static bool has_passed(const cJSON *trials, const char *stage, const char *family) {
    for (const cJSON *trial = trials->child; trial; trial = trial->next) {
        const char *problem = json_string(trial, "stage", "main");
        if (field_is(trial, "outcome", "timed") && field_is(trial, "family", family) &&
            text_equal(arena_slice(test_arena(), problem, strcspn(problem, "(")), stage))
            return true;
    }
    return false;
}

static void expect_families(Tuned *tuned, const cJSON *dry_run) {
    const char *stage = json_string(dry_run, "stage", "main");
    for (const cJSON *family = test_json_at(dry_run, "families")->child; family; family = family->next)
        expect(tuned,
               text_ends_with(json_string(family, "name", ""), "auto") ||
                   has_passed(tuned->trials, stage, json_string(family, "name", "")),
               "no variant of the family %s.%s passed; give it a run here", stage, json_string(family, "name", ""));
}

/* `space` and `name` are those of the task itself, or of a smaller one with the same stages. */
static void check_task(const char *task, const char *space, const char *name) {
    Tuned all = {.task = task, .trials = test_keep(cJSON_CreateArray()), .run.err = ""};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        if (!text_equal(runs[i].task, task))
            continue;
        assert_status(RUN("rm", "-rf", "out"), 0);
        Tuned tuned = emulated_tune(runs[i].arch, space, name, runs[i].options, 0);
        for (const cJSON *trial = tuned.trials->child; trial; trial = trial->next) {
            expect(&tuned, field_is(trial, "outcome", "timed"), "%s: %s", runs[i].arch, shown(trial));
            json_push(all.trials, cJSON_Duplicate(trial, true));
        }
        conclude(&tuned);
    }
    Run check = TUNE("check", "--space", test_format("%s.lua", task), "--json");
    assert_status(check, 0);
    const cJSON *dry_run = NULL, *stage = NULL;
    cJSON_ArrayForEach(dry_run, test_json_at(test_json(check.out), "shapes")) {
        expect_families(&all, dry_run);
        cJSON_ArrayForEach(stage, json_get(dry_run, "stages")) {
            expect_families(&all, stage);
        }
    }
    conclude(&all);
}

#define DEFINE_TASK_TEST(task)                                                                                         \
    DEFINE_TEST(task) {                                                                                                \
        check_task(#task, #task ".lua", #task);                                                                        \
    }

DEFINE_TASK_TEST(batch_norm)
DEFINE_TASK_TEST(dilated_conv)
DEFINE_TASK_TEST(gemm_gelu)
DEFINE_TASK_TEST(gibbs)
DEFINE_TASK_TEST(lenet5)
DEFINE_TASK_TEST(linear_gelu)

DEFINE_TEST(densenet201) {
    check_task("densenet201", test_data("emulator/spaces/tiny_densenet.lua"), "tiny_densenet");
}

DEFINE_TEST(no_task_is_left_out) {
    size_t count = 0;
    char **names = file_list(test_arena(), install_data(test_arena(), "search_spaces"), &count);
    assert_true(count > 0);
    for (size_t i = 0; i < count; i++) {
        bool is_covered = !text_ends_with(names[i], ".lua");
        for (size_t run = 0; run < COUNT_OF(runs); run++)
            is_covered |= text_equal(names[i], test_format("%s.lua", runs[run].task));
        if (!is_covered)
            fail_msg("%s has no run on the emulator", names[i]);
    }
}

RUN_TESTS(TEST(batch_norm), TEST(densenet201), TEST(dilated_conv), TEST(gemm_gelu), TEST(gibbs), TEST(lenet5),
          TEST(linear_gelu), TEST(no_task_is_left_out))
