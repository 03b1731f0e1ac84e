#include "base/random.h"
#include "model/config.h"
#include "support/test.h"

static Value blocks[] = {{.number = 256}, {.number = 64}, {.number = 0.1}};
/* Alike to the eye, and all different. */
static Value mixed[] = {{VALUE_NUMBER, 1, NULL}, {VALUE_BOOLEAN, 1, NULL},  {VALUE_BOOLEAN, 0, NULL},
                        {VALUE_STRING, 0, "1"},  {VALUE_STRING, 0, "true"}, {VALUE_STRING, 0, "*/\"\n"}};
static Parameter parameters[] = {{"block", blocks, .value_count = COUNT_OF(blocks)},
                                 {"mode", mixed, .value_count = COUNT_OF(mixed)},
                                 {"Mode", mixed, .value_count = COUNT_OF(mixed)}};
static const Family family = {.name = "main", .parameters = parameters, .parameter_count = COUNT_OF(parameters)};

static Config random_config(Random *random) {
    Config config = {.family = (uint16_t)random_below(random, 2)};
    for (size_t i = 0; i < family.parameter_count; i++)
        config.positions[i] = (uint16_t)random_below(random, parameters[i].value_count);
    return config;
}

DEFINE_TEST(a_configuration_survives_as_text) {
    Random random = {1};
    for (int i = 0; i < 1000; i++) {
        Config config = random_config(&random), again = {.family = config.family, .positions[9] = 9};
        const char *text = test_json_text(test_keep(config_encode(&family, &config)));
        assert_true(config_decode(&family, test_json(text), &again));
        assert_memory_equal(&again, &config, sizeof config);
    }
}

DEFINE_TEST(order_and_digest_agree_on_what_is_equal) {
    Random random = {2};
    int equal_pairs = 0;
    for (int i = 0; i < 5000; i++) {
        Config left = random_config(&random), right = random_config(&random);
        int order = config_compare(&left, &right);
        assert_int_equal(order > 0, config_compare(&right, &left) < 0);
        assert_true(left.family >= right.family || order < 0);
        assert_int_equal(order == 0, digest_equal(config_digest(&left), config_digest(&right)));
        equal_pairs += order == 0;
    }
    assert_in_range(equal_pairs, 1, 100);
}

DEFINE_TEST(decoding_wants_exactly_the_familys_parameters) {
    const char *const others[] = {"{\"block\":64,\"mode\":1}", "{\"block\":65,\"mode\":1,\"Mode\":1}",
                                  "{\"block\":\"64\",\"mode\":1,\"Mode\":1}",
                                  "{\"block\":64,\"mode\":1,\"Mode\":1,\"more\":1}", "[64,1,1]"};
    Config config = {0};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(config_decode(&family, test_json(others[i]), &config));
    assert_true(config_decode(&family, test_json("{\"Mode\":true,\"mode\":1,\"block\":64}"), &config));
}

DEFINE_TEST(approximating_takes_the_nearest_number_and_keeps_the_rest) {
    Config config = {.positions = {0, 2, 3}};
    config_approximate(&family, test_json("{\"block\":128,\"mode\":\"unknown\",\"gone\":5}"), &config);
    Text text = {0};
    config_describe(&text, test_keep(config_encode(&family, &config)));
    assert_string_equal(text.data, "block=64 mode=false Mode=1");
    text_free(&text);
}

RUN_TESTS(TEST(a_configuration_survives_as_text), TEST(order_and_digest_agree_on_what_is_equal),
          TEST(decoding_wants_exactly_the_familys_parameters),
          TEST(approximating_takes_the_nearest_number_and_keeps_the_rest))
