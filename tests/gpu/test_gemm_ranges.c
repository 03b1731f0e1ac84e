/* Each way of feeding the GEMMs' tensor cores is right on rows of a wide range, by itself or by redoing tiles. */
#include "gpu/shipped.h"

static void check_ranges(const char *options) {
    static const char *const tasks[] = {"linear_gelu_ranges", "gemm_gelu_ranges"};
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        Tuned tuned = suite_finish(suite_start(suite_space(tasks[i]), options), tasks[i], 0);
        expect(&tuned, json_count(tuned.results) > 0, "no result with %s", options);
        for (const cJSON *result = tuned.results->child; result; result = result->next)
            expect_sound_trials(&tuned, result);
        conclude(&tuned);
    }
}

#define SHAPE "--shape m=131,k=328,n=264 "

DEFINE_TEST(scaled_rows) {
    check_ranges(SHAPE "--precision fp32,tf32 --family hopper --set operands=split_fp16,scaled_fp16 --budget 12");
}

DEFINE_TEST(scaled_rows_in_wide_tiles) {
    check_ranges(
        "--shape m=1100,k=72,n=1300 --precision fp32,tf32 --family hopper --set operands=split_fp16,scaled_fp16 "
        "--set tile_n=192,256 --budget 4");
}

DEFINE_TEST(split_tf32) {
    check_ranges(SHAPE "--family hopper --set operands=split_tf32,inline_split_tf32 --budget 8");
}

DEFINE_TEST(every_family) {
    check_ranges(SHAPE "--precision fp32,tf32,fp16 --budget 8");
}

RUN_TESTS(TEST(scaled_rows), TEST(scaled_rows_in_wide_tiles), TEST(split_tf32), TEST(every_family))
