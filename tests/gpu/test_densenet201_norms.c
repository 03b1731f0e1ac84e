/* Each of DenseNet's stages passes NaN and infinity on, and is right on batch norms far from their initial values. */
#include "gpu/densenet_norms.h"

static void check(const char *options, size_t search_count) {
    check_norms(suite_finish(suite_start(suite_space("densenet_norms"), options), "densenet_norms", 0), search_count);
}

DEFINE_TEST(layers_on_fp32_features) {
    check("--shape layers7 --shape layers14 --precision fp32,tf32,fp16 --budget 4", 6);
}

DEFINE_TEST(layers_on_fp16_features) {
    check("--shape layers7_f16 --shape layers14_f16 --precision fp16 --budget 8", 2);
}

DEFINE_TEST(joints_on_fp32_features) {
    check("--shape stem --shape transition --shape head --precision fp32,tf32 --budget 2", 6);
}

DEFINE_TEST(joints_on_fp16_features) {
    check("--shape stem_f16 --shape transition_f16 --shape head_f16 --precision fp16 --budget 2", 3);
}

RUN_TESTS(TEST(layers_on_fp32_features), TEST(layers_on_fp16_features), TEST(joints_on_fp32_features),
          TEST(joints_on_fp16_features))
