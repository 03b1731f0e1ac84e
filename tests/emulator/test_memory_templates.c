/* The templates that are bound by memory, with each way of sharing a line or a tile, at tiny and odd shapes. */
#include "emulated.h"

/* Every variant that is tried must be right, on every stress set. `settings` are the template's parameters. */
static void check(const char *arch, const char *task, const char *stage, const char *family, const char *shape,
                  const char *settings) {
    const char *options = test_format("--budget 2 --shape %s --family %s.%s", shape, stage, family);
    size_t count = 0;
    char **words = text_split(test_arena(), settings, ' ', &count);
    for (size_t i = 0; i < count && *words[i]; i++)
        options = test_format("%s --set %s.%s", options, stage, words[i]);
    assert_status(RUN("rm", "-rf", "out"), 0);
    Tuned tuned = emulated_tune(arch, test_data(test_format("emulator/spaces/%s.lua", task)), task, options, 0);
    bool has_run = false;
    for (const cJSON *trial = tuned.trials->child; trial; trial = trial->next) {
        expect(&tuned, field_is(trial, "outcome", "timed"), "%s: %s", shape, shown(trial));
        has_run |= field_is(trial, "family", family) && !strncmp(json_string(trial, "stage", ""), stage, strlen(stage));
    }
    expect(&tuned, has_run, "%s: no variant of %s.%s ran", shape, stage, family);
    expect(&tuned, !strstr(tuned.run.out, "\"waived\":true"), "%s: a stress set was waived: %s", shape, tuned.run.out);
    conclude(&tuned);
}

DEFINE_TEST(reductions) {
    check("sm_90", "lines", "reduce", "teams", "argmax,length=1999", "block=128 lanes=128 unroll=2 parts=4");
    check("sm_80", "lines", "reduce", "teams", "entropy,outer=1,length=9001", "parts=4");
    check("sm_80", "lines", "reduce", "teams", "cosine,outer=9,length=135,type=2", "width=8");
    check("sm_75", "lines", "reduce", "teams", "logsumexp,length=45,inner=12", "width=4");
    check("sm_80", "lines", "reduce", "teams", "batch_norm,outer=7,length=5,inner=36", "");
}

DEFINE_TEST(maps) {
    check("sm_80", "lines", "map", "vectors", "batch_norm,outer=2,length=3,inner=259", "width=4");
}

DEFINE_TEST(rows) {
    check("sm_90", "lines", "rows", "teams", "softmax,outer=2,length=2501",
          "block=128 lanes=128 unroll=2 parts=4 cached=true");
    check("sm_80", "lines", "rows", "teams", "layer_norm,outer=7,length=2004",
          "block=128 lanes=128 width=4 unroll=1 parts=2 cached=false");
    check("sm_80", "lines", "rows", "teams", "spelled_norm,length=37,inner=22", "width=2");
    check("sm_75", "lines", "rows", "teams", "log_softmax,outer=67,length=23,type=2", "");
}

DEFINE_TEST(scans) {
    check("sm_80", "lines", "scan", "teams", "cumsum,outer=4,length=2503",
          "block=128 lanes=128 width=4 unroll=2 parts=2");
    check("sm_75", "lines", "scan", "teams", "exclusive,length=77,inner=6", "block=128 lanes=32 width=2 unroll=1");
}

DEFINE_TEST(ranks) {
    check("sm_80", "lines", "topk", "teams", "largest,length=1001", "block=128 lanes=64 unroll=4");
    check("sm_80", "lines", "topk", "merges", "sorted,outer=2,length=601,inner=2", "block=128 ways=2");
}

DEFINE_TEST(pools) {
    check("sm_80", "windows", "pool", "tiles", "max,depth=5,height=9,width=76,groups=1,dilation=2",
          "rows=4 columns=32");
    check("sm_75", "windows", "pool", "direct", "average,depth=5,height=6,width=7,stride=2", "unroll=2");
}

DEFINE_TEST(depthwise_convolutions) {
    check("sm_75", "windows", "depthwise", "tiles",
          "conv,height=13,width=7,groups=11,channels=2,filters=3,stride=2,type=2", "tile_kb=6 rows=4");
    check("sm_80", "windows", "depthwise", "tiles", "conv,height=5,width=71", "width=1");
    check("sm_80", "windows", "depthwise", "tiles", "conv,depth=3,height=7,width=35,groups=1,channels=3,prologue=0",
          "width=4 columns=32");
}

DEFINE_TEST(recurrent_layers) {
    /* Two blocks of the reference then share each sequence. */
    test_setenv("TUNEFORK_EMULATED_SMS", "6");
    check("sm_90", "recurrent", "recurrent", "clusters", "lstm,units=36", "parts=8 lanes=8 sequences=2 resident=true");
    check("sm_75", "recurrent", "recurrent", "clusters", "gru,units=19", "parts=1 lanes=4 sequences=4 resident=false");
    check("sm_80", "recurrent", "recurrent", "spread", "gru,units=141,steps=2,batch=17", "share=24 sequences=16");
}

/* Few gates are then unsaturated, and those are sums that cancel. */
DEFINE_TEST(a_large_first_state_may_round_as_in_a_plain_sum) {
    check("sm_75", "recurrent", "recurrent", "clusters", "lstm,units=64,steps=2,batch=32,start=1000",
          "parts=1 lanes=4 sequences=4 resident=false");
}

static const char *templates_of(const cJSON *dry_run) {
    const char *names = "";
    for (const cJSON *region = test_json_at(dry_run, "regions")->child; region; region = region->next)
        names = test_format("%s%s%s", names, *names ? " " : "", json_string(region, "template", ""));
    return names;
}

/* A kernel that holds an element cannot also give its mirror image, so that norm takes two regions. So does one
 * that is only reduced, which is then never stored. */
DEFINE_TEST(spelled_out_patterns_are_one_region) {
    static const char *const cases[][2] = {{"l2_norm", "rows"},
                                           {"batch_norm,outer=1,length=12,inner=50", "rows"},
                                           {"reversed", "scan"},
                                           {"pooled_norm", "reduce reduce"},
                                           {"mirrored_norm", "reduce map"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Run run = TUNE("check", "--space", test_data("emulator/spaces/lines.lua"), "--shape", cases[i][0], "--json");
        assert_status(run, 0);
        assert_string_equal(templates_of(test_json(run.out)), cases[i][1]);
    }
}

/* NVRTC refuses some C++ that the emulator's compiler takes. */
DEFINE_TEST(nvrtc_compiles_every_kernel) {
    Run run = TUNE("check", "--space", test_data("emulator/spaces/lines.lua"), "--shape", "chain", "--compile", "1",
                   "--json");
    assert_status(run, 0);
    assert_string_equal(templates_of(test_json(run.out)), "pool depthwise scan rows reduce topk");
}

/* As in sampling from a vocabulary. */
DEFINE_TEST(long_lines_have_a_default_for_their_ranks) {
    Run run = TUNE("check", "--space", test_data("emulator/spaces/lines.lua"), "--shape", "largest,length=50257",
                   "--compile", "1");
    assert_status(run, 0);
}

RUN_TESTS(TEST(reductions), TEST(maps), TEST(rows), TEST(scans), TEST(ranks), TEST(pools), TEST(depthwise_convolutions),
          TEST(recurrent_layers), TEST(a_large_first_state_may_round_as_in_a_plain_sum),
          TEST(spelled_out_patterns_are_one_region), TEST(nvrtc_compiles_every_kernel),
          TEST(long_lines_have_a_default_for_their_ranks))
