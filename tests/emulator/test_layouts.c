/* Where `auto` puts the values of convolutional networks. `scripts/check/networks` runs many more. */
#include "emulator/emulated.h"
#include "support/toy.h"

static const char *networks(void) {
    return test_data("emulator/spaces/networks.lua");
}

/* The templates of the regions, in their order. */
static const char *templates_of(const char *space, const char *options) {
    Run run = RUN("sh", "-c", test_format("%s check --json --space %s %s", tune_path(), space, options));
    const char *names = "";
    JSON_EACH (region, json_get(test_json_lines(run.out)->child, "regions"))
        names = test_format("%s %s", names, json_string(region, "template", "none"));
    return names;
}

static Tuned assert_valid(const char *options, const char *method) {
    Tuned tuned = emulated_tune("sm_90", networks(), "networks", test_format("--budget 1 %s", options), 0);
    conclude(&tuned);
    assert_json(tuned.results, "0.winner.config.method", method);
    for (const cJSON *trial = tuned.trials->child; trial; trial = trial->next)
        if (!field_is(trial, "outcome", "timed"))
            fail_msg("%s", shown(trial));
    return tuned;
}

/* The one map copies the input. */
DEFINE_TEST(a_growing_stack_is_never_copied_and_each_part_is_measured_once) {
    assert_string_equal(templates_of(networks(), "--shape dense"), " reduce conv map reduce conv");
    assert_string_equal(templates_of(networks(), "--shape dense,growth=5"), " reduce conv map reduce conv");
}

/* Parts of 5 x 7 x 9 elements are not aligned. */
DEFINE_TEST(nested_and_repeated_parts_reach_their_places) {
    assert_valid("--shape branches,growth=5 --precision tf32", "tuned");
}

DEFINE_TEST(with_channels_last_a_layer_measures_its_own_result) {
    assert_valid("--shape dense,layers=1 --precision tf32 --set method=relaid", "relaid");
}

DEFINE_TEST(small_groups_keep_their_channels_last) {
    Tuned tuned =
        assert_valid("--shape layer,groups=2,outputs=16,images=1 --precision tf32 --set method=relaid", "relaid");
    assert_contains(tuned.run.out, "channelwise(channels=16,pixels=63,taps=72)");
}

DEFINE_TEST(only_a_deep_network_on_hopper_has_its_channels_last) {
    const char *layers = " conv_channels_last conv_channels_last conv_channels_last conv_channels_last";
    assert_string_equal(templates_of(networks(), "--shape dense,layers=8 --precision tf32"),
                        test_format(" channelwise%s%s map", layers, layers));
    assert_null(
        strstr(templates_of(networks(), "--shape dense,layers=8 --precision tf32 --arch sm_80"), "channels_last"));
    assert_null(strstr(templates_of(networks(), "--shape dense,layers=8 --precision fp32"), "channels_last"));
}

DEFINE_TEST(small_outputs_do_not_keep_large_values_until_the_end) {
    const char *space = test_write(
        "sums.lua", "return task { name = 'sums', shapes = { few = { n = 1 << 10 }, many = { n = 1 << 27 } },\n"
                    "  tensors = function(s) return { x = input('f32', s.n), a = output('f32', 4),\n"
                    "                                 b = output('f32', 4), c = output('f32', 4) } end,\n"
                    "  reference = function(t) local x, y = t.x, {}\n"
                    "    for name in ('abc'):gmatch '.' do x = ref.cumsum(x, 1); y[name] = ref.slice(x, 1, 0, 4) end\n"
                    "    return y end }");
    assert_string_equal(templates_of(space, "--shape few"), " scan scan scan plain plain plain");
    assert_string_equal(templates_of(space, "--shape many"), " scan plain scan plain scan plain");
}

/* The pool is the last in the graph. */
DEFINE_TEST(independent_layers_are_launched_in_a_row) {
    assert_contains(templates_of(networks(), "--shape shortcuts,layers=7 --precision tf32"),
                    " channelwise conv_channels_last");
}

RUN_TESTS(TEST(independent_layers_are_launched_in_a_row), TEST(small_outputs_do_not_keep_large_values_until_the_end),
          TEST(a_growing_stack_is_never_copied_and_each_part_is_measured_once),
          TEST(nested_and_repeated_parts_reach_their_places), TEST(with_channels_last_a_layer_measures_its_own_result),
          TEST(small_groups_keep_their_channels_last), TEST(only_a_deep_network_on_hopper_has_its_channels_last))
