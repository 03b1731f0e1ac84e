/* dilated_conv and LeNet-5 are right on inputs that cancel or have a wide range, by their fast or their exact paths. */
#include "gpu/shipped.h"

static void check_ranges(const char *task, const char *options) {
    Tuned tuned = suite_finish(suite_start(suite_space(task), options), task, 0);
    expect(&tuned, json_count(tuned.results) > 0, "no result with %s", options);
    for (const cJSON *result = tuned.results->child; result; result = result->next)
        expect_sound_trials(&tuned, result);
    conclude(&tuned);
}

DEFINE_TEST(dilated_conv_in_every_class) {
    check_ranges("dilated_conv_ranges",
                 "--precision fp32,tf32,fp16 --budget 6 --shape n=2,channels=256,length=1024,dilation=32");
}

/* Two tiles of channels, the second partial, and strips narrower than a segment. */
DEFINE_TEST(dilated_conv_in_partial_tiles) {
    check_ranges("dilated_conv_ranges",
                 "--family hopper --family mma --budget 12 --shape n=1,channels=300,length=1100,dilation=36");
}

DEFINE_TEST(dilated_conv_at_odd_sizes) {
    check_ranges("dilated_conv_ranges", "--budget 6 --shape n=3,channels=37,length=211,dilation=5");
}

DEFINE_TEST(lenet5) {
    check_ranges("lenet5_ranges", "--precision fp32,tf32 --budget 12 --shape batch=67,classes=10");
}

RUN_TESTS(TEST(dilated_conv_in_every_class), TEST(dilated_conv_in_partial_tiles), TEST(dilated_conv_at_odd_sizes),
          TEST(lenet5))
