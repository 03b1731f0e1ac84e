/* The templates of products and convolutions, at tiny and odd shapes. `scripts/check/products` runs many more. */
#include "emulated.h"
#include "support/toy.h"

/* `settings` are assignments to the family's parameters. */
static void expect_valid(const char *space, const char *family, const char *shape, const char *precision,
                         const char *settings) {
    const char *template = arena_slice(test_arena(), family, strcspn(family, "."));
    Tuned tuned = emulated_tune(
        "sm_90", test_data(test_format("emulator/spaces/%s.lua", space)), space,
        test_format("--budget 1 --family %s --shape %s --precision %s %s", family, shape, precision, settings), 0);
    bool has_run = false;
    for (const cJSON *trial = tuned.trials->child; trial; trial = trial->next) {
        expect(&tuned, field_is(trial, "outcome", "timed"), "%s", shown(trial));
        has_run |= field_is(trial, "family", family + strlen(template) + 1);
    }
    expect(&tuned, has_run, "no variant of %s ran", family);
    expect(&tuned, !strstr(tuned.run.out, "\"waived\":true"), "a stress set was waived: %s", tuned.run.out);
    conclude(&tuned);
    assert_json(tuned.results, "0.winner.config.method", "tuned");
}

DEFINE_TEST(a_batch_of_transposed_operands_is_packed) {
    expect_valid("products", "matmul.hopper", "batch=2,m=19,n=21,k=67,layout=3,prologue=1", "fp32",
                 "--set operands=split_tf32");
}

DEFINE_TEST(a_transposed_operand_is_split_in_registers) {
    expect_valid("products", "matmul.hopper", "m=9,n=68,k=37,layout=2", "fp32",
                 "--set operands=split_tf32 --set swapped=true");
}

DEFINE_TEST(a_large_operand_is_scaled_in_registers) {
    expect_valid("products", "matmul.hopper", "m=9,n=132,k=330,layout=2", "fp32",
                 "--set operands=inline_split_fp16 --set swapped=true");
}

DEFINE_TEST(rows_of_odd_length_are_read_in_place) {
    expect_valid("products", "matmul.hopper", "m=9,n=131,k=203", "fp32",
                 "--set operands=inline_split_fp16 --set swapped=true");
}

DEFINE_TEST(an_odd_batch_is_transposed_in_place_on_a_wider_tile) {
    expect_valid("products", "matmul.hopper", "batch=2,m=129,n=9,k=67,layout=2", "fp32",
                 "--set operands=inline_split_fp16 --set swapped=true --set tile_n=136");
}

DEFINE_TEST(tiles_overlap_to_store_whole_sectors) {
    expect_valid("products", "matmul.hopper", "m=11,n=263,k=9", "fp32",
                 "--set operands=inline_split_fp16 --set swapped=false --set tile_n=136");
}

DEFINE_TEST(a_statistic_of_rows_is_merged_from_tiles_that_may_be_redone) {
    test_setenv("TUNEFORK_EMULATED_SMS", "1");
    expect_valid("products", "matmul.hopper", "after=1,m=60,n=69,k=9", "fp32", "--set operands=split_fp16");
}

/* The sizes are those of real layers, so nothing is run. */
DEFINE_TEST(only_a_reduction_that_spares_time_joins_a_product) {
    const char *space = test_format("--space=%s", test_data("emulator/spaces/products.lua"));
    assert_contains(TUNE("check", space, "--shape=after=3,m=8192,n=4096,k=256").out, ": matmul, add, gelu, max, exp\n");
    assert_contains(TUNE("check", space, "--shape=after=1,m=1024,n=8192,k=8192").out, ": matmul, add, gelu\n");
}

DEFINE_TEST(a_gated_pair_of_layers_is_one_product) {
    expect_valid("layers", "matmul.hopper", "form=3,m=70,n=32,k=24,bias=1", "bf16", "--set core=turns");
}

DEFINE_TEST(few_rows_are_normalised_and_meet_three_weights) {
    expect_valid("layers", "matmul.streams", "form=2,m=2,n=16,k=264,norm=2,bias=1", "bf16", "");
}

DEFINE_TEST(a_stack_of_recurrent_layers_is_one_launch) {
    expect_valid("recurrent", "recurrent.tensor", "gru,units=61,layers=2,steps=7,batch=2", "tf32", "");
}

DEFINE_TEST(a_portable_core_reads_windows) {
    expect_valid("convolutions", "conv.mma", "inputs=8,outputs=10,groups=2,size=5", "tf32", "");
}

DEFINE_TEST(a_matrix_times_few_vectors_is_cut_into_slices) {
    expect_valid("products", "matmul.skinny", "m=3,n=13,k=264,bits=16", "bf16", "--set slices=2");
}

DEFINE_TEST(a_scaled_convolution_redoes_what_does_not_fit) {
    expect_valid("convolutions", "conv.patches", "inputs=19,outputs=5,size=5,stride=2,prologue=2", "tf32",
                 "--set operands=scaled_fp16");
}

DEFINE_TEST(folded_inputs_keep_a_nan_from_their_neighbours) {
    expect_valid("convolutions", "conv.patches", "images=5,inputs=3,outputs=9,size=9", "tf32",
                 "--set operands=scaled_fp16");
}

DEFINE_TEST(one_tap_on_an_image_in_place_starts_on_the_gemm_core) {
    Tuned tuned = emulated_tune("sm_90", test_data("emulator/spaces/convolutions.lua"), "convolutions",
                                "--budget 1 --precision tf32 "
                                "--shape images=1,rank=1,inputs=64,outputs=32,size=128,taps=1,padding=0,prologue=0",
                                0);
    conclude(&tuned);
    assert_json(tuned.trials, "0.family", "hopper");
}

DEFINE_TEST(a_transposed_convolution_goes_by_phases) {
    expect_valid("convolutions", "conv_transpose.patches", "inputs=3,outputs=4,size=3,stride=2,transposed=1,weights=1",
                 "fp32", "--set operands=split_tf32 --set phase_axes=2");
}

RUN_TESTS(TEST(a_batch_of_transposed_operands_is_packed), TEST(a_transposed_operand_is_split_in_registers),
          TEST(a_large_operand_is_scaled_in_registers), TEST(rows_of_odd_length_are_read_in_place),
          TEST(tiles_overlap_to_store_whole_sectors), TEST(an_odd_batch_is_transposed_in_place_on_a_wider_tile),
          TEST(a_statistic_of_rows_is_merged_from_tiles_that_may_be_redone),
          TEST(only_a_reduction_that_spares_time_joins_a_product), TEST(a_gated_pair_of_layers_is_one_product),
          TEST(few_rows_are_normalised_and_meet_three_weights), TEST(a_stack_of_recurrent_layers_is_one_launch),
          TEST(a_portable_core_reads_windows), TEST(a_matrix_times_few_vectors_is_cut_into_slices),
          TEST(a_scaled_convolution_redoes_what_does_not_fit), TEST(folded_inputs_keep_a_nan_from_their_neighbours),
          TEST(a_transposed_convolution_goes_by_phases), TEST(one_tap_on_an_image_in_place_starts_on_the_gemm_core))
