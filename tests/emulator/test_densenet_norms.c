/* DenseNet's stages pass NaN and infinity on, and are right on batch norms far from their initial values. */
#include "emulated.h"
#include "gpu/densenet_norms.h"

static void check(const char *options, size_t search_count) {
    check_norms(emulated_tune("sm_90", suite_space("densenet_norms"), "densenet_norms",
                              test_format("--budget 1 %s", options), 0),
                search_count);
}

DEFINE_TEST(fp32_class) {
    check("--shape layers7,n=1,channels=32,layers=2 --shape stem,n=1,size=12 --shape transition,n=1,size=4 "
          "--shape head,n=1",
          4);
}

DEFINE_TEST(slices_of_fp16_features) {
    check("--shape layers7_f16,n=1,channels=32,layers=2 --precision fp16 --family hopper --set slices=2", 1);
}

RUN_TESTS(TEST(fp32_class), TEST(slices_of_fp16_features))
