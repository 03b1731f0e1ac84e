#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "support/test.h"

DEFINE_TEST(text_grows_and_stays_terminated) {
    Text text = {0};
    assert_string_equal(text_string(&text), "");
    text_add_item(&text, "a");
    text_add_item(&text, "b");
    text_format(&text, "%5000d", 7);
    assert_int_equal(text.length, 5004);
    assert_int_equal(strlen(text.data), 5004);
    assert_true(text_starts_with(text.data, "a, b ") && text_ends_with(text.data, " 7"));
    assert_false(text_ends_with("7", " 7"));
    text_free(&text);
}

static const char *number_text(double number) {
    Text text = {0};
    text_add_number(&text, number);
    const char *kept = arena_string(test_arena(), text.data);
    text_free(&text);
    return kept;
}

DEFINE_TEST(numbers_are_short_and_read_back_exactly) {
    assert_string_equal(number_text(0.1), "0.1");
    assert_string_equal(number_text(-4096), "-4096");
    assert_string_equal(number_text(0x1p53), "9007199254740992");
    Random random = {1};
    for (int i = 0; i < 20000; i++) {
        uint64_t bits = random_next(&random);
        double number = 0, again = 0;
        memcpy(&number, &bits, sizeof number);
        assert_int_equal(text_to_number(number_text(number), &again), isfinite(number) != 0);
        assert_true(!isfinite(number) || again == number);
    }
}

DEFINE_TEST(typed_values_are_taken_whole_or_refused) {
    int64_t integer = 0;
    assert_true(text_to_integer("-9223372036854775808", &integer) && integer == INT64_MIN);
    const char *const not_integers[] = {"", "1.0", "12x", "9223372036854775808", "1 "};
    for (size_t i = 0; i < COUNT_OF(not_integers); i++)
        assert_false(text_to_integer(not_integers[i], &integer));

    double seconds = 0;
    const char *const durations[] = {"90", "90s", "1.5m", "1.5min", "0.025h", "90000ms"};
    for (size_t i = 0; i < COUNT_OF(durations); i++)
        assert_true(text_to_seconds(durations[i], &seconds) && fabs(seconds - 90) < 1e-9);
    const char *const not_durations[] = {"", "m", "0", "-1s", "1d", "1,5m", "nan", "inf", "1e308h"};
    for (size_t i = 0; i < COUNT_OF(not_durations); i++)
        assert_false(text_to_seconds(not_durations[i], &seconds));
}

DEFINE_TEST(normalising_drops_the_mark_and_only_paired_returns) {
    Text text = {0};
    text_add(&text, "\xEF\xBB\xBFone\r\ntwo\rthree\r");
    text_normalise(&text);
    assert_string_equal(text.data, "one\ntwo\rthree\r");
    assert_int_equal(text.length, strlen(text.data));
    text_free(&text);
}

DEFINE_TEST(splitting_trims_and_keeps_empty_parts) {
    size_t count = 0;
    char **parts = text_split(test_arena(), " a b ,, c,", ',', &count);
    const char *const expected[] = {"a b", "", "c", ""};
    assert_int_equal(count, COUNT_OF(expected));
    for (size_t i = 0; i < count; i++)
        assert_string_equal(parts[i], expected[i]);
}

DEFINE_TEST(labels_carry_their_units) {
    assert_string_equal(label_span(1150).text, "1.15 us");
    assert_string_equal(label_span(5.41e6).text, "5.41 ms");
    assert_string_equal(label_duration(12).text, "12 s");
    assert_string_equal(label_duration(59.7).text, "1 min 00 s");
    assert_string_equal(label_duration(3725).text, "1 h 02 min");
    assert_string_equal(label_bytes(48 * 1024).text, "48 KB");
    assert_string_equal(label_bytes(0x1.8p30).text, "1.5 GB");
}

DEFINE_TEST(a_slug_is_always_a_safe_file_name) {
    assert_string_equal(label_slug("NVIDIA H100 80GB HBM3").text, "nvidia-h100-80gb-hbm3");
    assert_string_equal(label_slug("../up/").text, "up");
    Random random = {2};
    for (int i = 0; i < 2000; i++) {
        char name[400] = "";
        for (size_t at = random_below(&random, sizeof name); at-- > 0;)
            name[at] = (char)(1 + random_below(&random, 255));
        Label slug = label_slug(name);
        assert_true(slug.text[0] && slug.text[0] != '-');
        assert_int_equal(strspn(slug.text, "abcdefghijklmnopqrstuvwxyz0123456789_-"), strlen(slug.text));
    }
}

DEFINE_TEST(only_a_near_name_is_suggested) {
    const char *const names[] = {"block", "unroll", "constraints", "n"};
    assert_string_equal(label_suggestion("blcok", names, COUNT_OF(names)).text, "; did you mean 'block'?");
    assert_contains(label_suggestion("UNROLL", names, COUNT_OF(names)).text, "'unroll'");
    assert_contains(label_suggestion("constrants", names, COUNT_OF(names)).text, "'constraints'");
    assert_string_equal(label_suggestion("stages", names, COUNT_OF(names)).text, "");
    assert_string_equal(label_suggestion("m", names, COUNT_OF(names)).text, "");
    assert_string_equal(label_suggestion(test_format("%500s", "block"), names, COUNT_OF(names)).text, "");
}

DEFINE_TEST(an_error_gains_context_and_keeps_its_status) {
    Error error;
    assert_false(error_set(&error, STATUS_ENVIRONMENT, "no %s", "driver"));
    assert_false(error_wrap(&error, "GPU %d", 1));
    assert_string_equal(error.message, "GPU 1: no driver");
    assert_int_equal(error.status, STATUS_ENVIRONMENT);
}

DEFINE_TEST(arena_blocks_are_zeroed_aligned_and_apart) {
    Random random = {3};
    for (int i = 0; i < 500; i++) {
        size_t bytes = random_below(&random, i % 10 ? 100 : 20000);
        unsigned char *block = arena_new(test_arena(), bytes, 1);
        assert_int_equal((uintptr_t)block % _Alignof(max_align_t), 0);
        assert_null(memchr(block, 0xFF, bytes));
        memset(block, 0xFF, bytes);
    }
}

RUN_TESTS(TEST(text_grows_and_stays_terminated), TEST(numbers_are_short_and_read_back_exactly),
          TEST(typed_values_are_taken_whole_or_refused), TEST(normalising_drops_the_mark_and_only_paired_returns),
          TEST(splitting_trims_and_keeps_empty_parts), TEST(labels_carry_their_units),
          TEST(a_slug_is_always_a_safe_file_name), TEST(only_a_near_name_is_suggested),
          TEST(an_error_gains_context_and_keeps_its_status), TEST(arena_blocks_are_zeroed_aligned_and_apart))
