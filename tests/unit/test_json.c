#include <math.h>
#include <string.h>

#include "base/random.h"
#include "support/test.h"

static const char *random_string(Random *random) {
    const char *const pieces[] = {"a", "\"", "\\", "\n", "\t", "\x01", "[", "}", "\xC3\xA9", "\xF0\x9F\x98\x80"};
    const char *string = "";
    for (uint64_t left = random_below(random, 6); left > 0; left--)
        string = test_format("%s%s", string, pieces[random_below(random, COUNT_OF(pieces))]);
    return string;
}

static cJSON *random_value(Random *random, int depth) {
    switch (random_below(random, depth ? 6 : 4)) {
    case 0:
        return random_below(random, 3) ? cJSON_CreateBool(random_below(random, 2) != 0) : cJSON_CreateNull();
    case 1:
        return cJSON_CreateNumber((double)random_below(random, (uint64_t)1 << 53));
    case 2:
        return cJSON_CreateNumber(ldexp(random_unit(random) - 0.5, (int)random_below(random, 600) - 300));
    case 3:
        return cJSON_CreateString(random_string(random));
    default:
        break;
    }
    bool object = random_below(random, 2);
    cJSON *container = object ? cJSON_CreateObject() : cJSON_CreateArray();
    for (uint64_t left = random_below(random, 9); left > 0; left--) {
        cJSON *value = random_value(random, depth - 1);
        if (object)
            json_set(container, random_string(random), value);
        else
            json_push(container, value);
    }
    return container;
}

DEFINE_TEST(what_is_printed_parses_to_the_same_value) {
    Random random = {1};
    for (int i = 0; i < 1000; i++) {
        cJSON *value = test_keep(random_value(&random, 3));
        Text text = {0};
        json_print(&text, value, i % 2 ? JSON_INDENTED : JSON_COMPACT);
        cJSON *again = test_json(text.data);
        assert_true(i % 2 || !strchr(text.data, '\n'));
        text_free(&text);
        assert_true(cJSON_Compare(value, again, true));
        assert_true(digest_equal(json_digest(value), json_digest(again)));
    }
}

DEFINE_TEST(what_json_cannot_hold_is_replaced) {
    assert_string_equal(test_json_text(test_keep(cJSON_CreateNumber(INFINITY))), "null");
    /* Stray, cut short, too long a form (two), half a surrogate pair, beyond the last code point. */
    const char *const malformed[] = {"\x80",         "\xE2\x82",        "\xE0\x80\xAF", "\xF0\x80\x80\xAF",
                                     "\xED\xA0\x80", "\xF4\x90\x80\x80"};
    for (size_t i = 0; i < COUNT_OF(malformed); i++) {
        const char *text = test_json_text(test_keep(cJSON_CreateString(malformed[i])));
        assert_contains(text, "\\ufffd");
        assert_int_equal(strspn(text, "\"\\ufd"), strlen(text));
    }
}

static const char *parse_error(const char *text) {
    Error error;
    assert_null(json_parse(text, strlen(text), &error));
    assert_int_equal(error.status, STATUS_BAD_INPUT);
    return arena_string(test_arena(), error.message);
}

DEFINE_TEST(bad_json_is_refused_with_its_place) {
    assert_contains(parse_error("{\n  \"a\": x}"), "line 2, column 8");
    assert_contains(parse_error("{} {}"), "line 1, column 4");
    assert_contains(parse_error(""), "not valid JSON");
    assert_contains(parse_error("{\"cut\": [1, 2"), "not valid JSON");
    char brackets[JSON_DEPTH_LIMIT + 2] = "";
    memset(brackets, '[', JSON_DEPTH_LIMIT + 1);
    assert_contains(parse_error(brackets), "nests deeper");
    assert_true(cJSON_IsString(test_json(test_format("\"\\\"%s\"", brackets))));
}

DEFINE_TEST(setting_and_merging_replace_fields) {
    cJSON *object = test_json("{\"a\": 1, \"A\": 2}");
    json_set_rounded(object, "A", 1234.567, 3);
    json_merge(object, test_json("{\"a\": [true], \"b\": \"x\"}"));
    assert_string_equal(test_json_text(object), "{\"a\":[true],\"A\":1230,\"b\":\"x\"}");
    assert_string_equal(json_string(object, "A", "fallback"), "fallback");
    assert_true(json_number(NULL, "A", -1) == -1);
}

DEFINE_TEST(a_decoder_reports_the_first_fault_and_goes_on) {
    Error error;
    Decoder decoder = {test_arena(), &error, false};
    const cJSON *json = test_json("{\"count\": 3, \"half\": 0.5, \"sizes\": [1, 2, 3]}");
    assert_int_equal(decode_integer(&decoder, json, "count", 3, 3), 3);
    assert_false(decoder.failed);
    assert_int_equal(decode_integer(&decoder, json, "half", -1, 9), -1);
    assert_string_equal(decode_string(&decoder, json, "absent"), "");
    int64_t sizes[2];
    assert_int_equal(decode_sizes(&decoder, json, "sizes", sizes, COUNT_OF(sizes)), 2);
    assert_true(decoder.failed);
    assert_string_equal(error.message, "'half' must be a whole number from -1 to 9");
}

DEFINE_TEST(a_number_just_past_the_largest_integer_is_refused) {
    Error error;
    Decoder decoder = {test_arena(), &error, false};
    decode_integer(&decoder, test_json("9223372036854775808"), NULL, 0, INT64_MAX);
    assert_true(decoder.failed);
}

DEFINE_TEST(digests_depend_on_order_and_survive_as_text) {
    Digest none = {0}, first = digest_add(digest_add(none, "ab"), "c"), parsed;
    assert_false(digest_equal(first, digest_add(digest_add(none, "a"), "bc")));
    assert_false(digest_equal(first, digest_add(digest_add(none, "c"), "ab")));
    assert_true(digest_parse(digest_text(first).text, &parsed) && digest_equal(parsed, first));
    assert_false(digest_parse("abc", &parsed));
    assert_false(digest_parse(test_format("%s0", digest_text(first).text), &parsed));
    /* Saved results are keyed by it: XXH3's published value for no bytes. */
    assert_string_equal(digest_text(digest_bytes("", 0)).text, "99aa06d3014798d86001c324468d497f");
}

DEFINE_TEST(a_digest_map_agrees_with_an_array) {
    enum { KEYS = 3000 };
    size_t expected_plus_one[KEYS] = {0}, count = 0;
    DigestMap map = {0};
    Random random = {2};
    for (size_t value = 0; value < 20000; value++) {
        uint64_t key = random_below(&random, KEYS);
        const Digest digest = {key % 7, key};
        size_t found = SIZE_MAX;
        assert_int_equal(digest_map_get(&map, digest, &found), expected_plus_one[key] != 0);
        assert_int_equal(found + 1, expected_plus_one[key]);
        count += !expected_plus_one[key];
        digest_map_put(&map, digest, value);
        expected_plus_one[key] = value + 1;
    }
    assert_int_equal(map.count, count);
    digest_map_free(&map);
}

RUN_TESTS(TEST(what_is_printed_parses_to_the_same_value), TEST(what_json_cannot_hold_is_replaced),
          TEST(bad_json_is_refused_with_its_place), TEST(setting_and_merging_replace_fields),
          TEST(a_decoder_reports_the_first_fault_and_goes_on), TEST(a_number_just_past_the_largest_integer_is_refused),
          TEST(digests_depend_on_order_and_survive_as_text), TEST(a_digest_map_agrees_with_an_array))
