/* What must become of the kernels of spaces/mistakes.lua, on a GPU and on the emulator alike. */
#ifndef TUNEFORK_TESTS_GPU_MISTAKES_H
#define TUNEFORK_TESTS_GPU_MISTAKES_H

#include "gpu/suite.h"

#define RIGHT(shape, variant)                                                                                          \
    { shape, variant, "timed", "" }
#define WRONG_ON(shape, variant, set)                                                                                  \
    { shape, variant, "wrong", "* (input set '" set "'*" }

/* Each shape's variant `right` is accepted too, unless it is listed. */
static const Fate mistakes[] = {
    RIGHT("layer_norm", "welford"),
    WRONG_ON("layer_norm", "no_epsilon", "tiny"),
    WRONG_ON("layer_norm", "no_shift", "varied constants"),
    RIGHT("rms_norm", "rounds_twice"),
    {"rms_norm", "truncates", "wrong", "its results are too small by 0.002* on the whole*"},
    {"rms_norm", "unbiased", "wrong", "its results are too small by 0.00* on the whole*"},
    {"rms_norm", "skips_head", "wrong", "*"},
    RIGHT("softmax", "online"),
    WRONG_ON("softmax", "online_unguarded", "minus infinity"),
    WRONG_ON("softmax", "flushes_small", "large"),
    WRONG_ON("softmax", "finite_start", "large negative"),
    WRONG_ON("softmax", "clamps", "large negative"),
    RIGHT("sigmoid", "by_tanh"),
    WRONG_ON("sigmoid", "by_ratio", "high mean"),
    RIGHT("cancelling", "kahan"),
    RIGHT("cancelling", "backward"),
    WRONG_ON("cancelling", "prunes", "very small"),
    WRONG_ON("half_sum", "in_half", "typical"),
    WRONG_ON("maximum", "zero_start", "negative"),
    WRONG_ON("maximum", "drops_nan", "NaN"),
    WRONG_ON("byte_sum", "in_short", "all integers"),
    WRONG_ON("byte_sum", "as_signed", "all integers"),
    RIGHT("best_score", "backward"),
    WRONG_ON("best_score", "in_half", "typical"),
    {"block_sum", "no_barrier", "wrong", "*"},
    WRONG_ON("block_sum", "reads_unwritten", "typical"),
    {"less_first", "trusts_order", "wrong", "*"},
    {"far_above_first", "trusts_order", "wrong", "*"},
    WRONG_ON("causal", "finite_start", "typical"),
    RIGHT("promised", "right"),
    RIGHT("fragile_reference", "right"),
    WRONG_ON("deep", "skips_head", "typical"),
    {"chaotic", "no_shift", "wrong", "*'typical', with the weights divided by*"},
    WRONG_ON("attention", "zero_start", "opposite signs"),
    WRONG_ON("attention", "no_shift", "typical"),
};

static inline const char *mistakes_shapes(void) {
    const char *options = "";
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        options = i && text_equal(mistakes[i].shape, mistakes[i - 1].shape)
                      ? options
                      : test_format("%s--shape %s ", options, mistakes[i].shape);
    return options;
}

static inline void expect_mistakes_found(Tuned *tuned) {
    expect_fates(tuned, mistakes, COUNT_OF(mistakes));
    for (size_t i = 0; i < COUNT_OF(mistakes); i++)
        expect_fates(tuned, &(Fate)RIGHT(mistakes[i].shape, "right"), 1);
    expect_said(tuned, "shape chaotic: rounding alone changes an output by over a tenth");
    conclude(tuned);
}

static inline void expect_promise_asked_for(Tuned *tuned) {
    expect_fates(tuned, &(Fate){"unpromised", "right", "wrong", "*'negative'*:promised*"}, 1);
    conclude(tuned);
}

static inline void expect_step_allowed(Tuned *tuned) {
    expect_fates(tuned, (Fate[]){RIGHT("step", "right"), WRONG_ON("step", "clamps", "huge")}, 2);
    conclude(tuned);
}

static inline void expect_border_named(Tuned *tuned) {
    expect_said(tuned, "leaves part of 'y' unwritten, from y[0]");
    expect_said(tuned, "declare it with inout");
    conclude(tuned);
}

#endif
