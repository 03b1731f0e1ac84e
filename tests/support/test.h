/* cmocka, and a sandbox for each test that is listed with TEST(name): an empty temporary folder as the working folder,
 * a private TUNEFORK_CACHE, and memory, JSON and environment changes that end with the test. A helper that cannot do
 * its job fails the test. TUNEFORK_TEST=PATTERN runs only the tests whose names match. */
#ifndef TUNEFORK_TESTS_TEST_H
#define TUNEFORK_TESTS_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/json.h"

int test_open_sandbox(void **state);
int test_close_sandbox(void **state);
void test_apply_filter(void);

/* DEFINE_TEST(name) { ... }, and then RUN_TESTS(TEST(name), ...) in place of main. */
#define DEFINE_TEST(name) static void name(void **state __attribute__((unused)))
#define TEST(name) cmocka_unit_test_setup_teardown(name, test_open_sandbox, test_close_sandbox)
#define RUN_TESTS(...)                                                                                                 \
    int main(void) {                                                                                                   \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                                               \
        test_apply_filter();                                                                                           \
        return cmocka_run_group_tests(tests, NULL, NULL) != 0;                                                         \
    }

Arena *test_arena(void);
#define test_format(...) arena_format(test_arena(), __VA_ARGS__)
/* Calls `release(item)` when the test ends, passed or failed; the last one deferred goes first. */
void test_defer(void (*release)(void *), void *item);
/* For this test and what it starts. A NULL value removes the variable. */
void test_setenv(const char *name, const char *value);

/* The absolute path of `name` in the test's folder. */
const char *test_path(const char *name);
/* Makes the folders above the file too, and returns its absolute path. */
const char *test_write(const char *name, const char *text);
const char *test_read(const char *path);
/* A file under tests/, such as "gpu/faults.lua". The bundle has those under tests/gpu/ and tests/data/. */
const char *test_data(const char *name);
/* A program beside this one, such as "fake_gpu_worker". */
const char *test_program(const char *name);

/* Deletes `json` when the test ends. */
cJSON *test_keep(cJSON *json);
cJSON *test_json(const char *text);
/* An array with one element for each line that is not empty. */
cJSON *test_json_lines(const char *text);
/* The compact text of a value. */
const char *test_json_text(const cJSON *json);
/* The value at a path such as "trials.0.config.block", which must exist. */
cJSON *test_json_at(const cJSON *json, const char *path);

void test_check_contains(const char *text, const char *part, bool wanted, const char *file, int line);
#define assert_contains(text, part) test_check_contains(text, part, true, __FILE__, __LINE__)
#define assert_lacks(text, part) test_check_contains(text, part, false, __FILE__, __LINE__)

#endif
