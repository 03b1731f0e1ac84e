/* A task for testing the supervisor against the fake workers. Its one parameter, `v`, picks from a list of variants
 * that the test writes in Lua, each saying what will become of it:
 *
 *   "{ 5000 }, { 4000, WRONG }, { 3000, fate = 'error' }, { 5000, code = 1 }, { 2000, shared = 1024 }"
 *
 * That is a span in nanoseconds, an Act of the fake GPU worker, a fate for the fake compiler, the number that it is
 * compiled with (by default `v`), and dynamic shared bytes. The kernel also compiles with the real compiler. */
#ifndef TUNEFORK_TESTS_TOY_H
#define TUNEFORK_TESTS_TOY_H

#include "support/run.h"

#define TOY_JOURNAL "reports/a-typical-h100/toy.journal.jsonl"
#define TOY_WINNERS "reports/a-typical-h100/toy.json"
/* The fake workers' FAKE_LOG. */
#define TOY_LOG "workers.log"

/* Of a command line; the words that are not given are NULL, and end it. */
enum { TOY_WORD_LIMIT = 16 };

/* Writes toy.lua, toy.cu and toy.cuh, and selects both fake workers. `changes` is Lua that may alter `toy`, the task's
 * fields, and `variants`; `run(variant, t)` gives a variant's launch. */
void toy_write(const char *variants, const char *changes);
/* `changes` for variants 1 to `count`, whose spans rise from 5 us on either side of the best. */
const char *toy_valley(int count, int best);

#define START_TOY(...)                                                                                                 \
    process_start(                                                                                                     \
        (const char *const[TOY_WORD_LIMIT]){tune_path(), "--space=toy.lua", "--json", "--jobs=2", __VA_ARGS__})
#define TOY(...) process_finish(START_TOY(__VA_ARGS__))
/* The first result of a run that must succeed. */
cJSON *toy_result(Run run);
/* Its winner's `v`. */
int toy_winner(const cJSON *result);
/* The first result in the winners file. */
cJSON *toy_stored(void);
/* The journal's whole trial records, and the latest about one variant. */
cJSON *toy_trials(void);
cJSON *toy_trial(int v);
/* How often the workers' log has `part`. */
size_t toy_logged(const char *part);

/* Compares the compact text of the value at `path`, or a string's own text. */
void toy_check_json(const cJSON *json, const char *path, const char *expected, const char *file, int line);
#define assert_json(json, path, expected) toy_check_json(json, path, expected, __FILE__, __LINE__)
#define assert_trial(v, outcome, part)                                                                                 \
    (assert_json(toy_trial(v), "outcome", outcome), assert_contains(json_string(toy_trial(v), "detail", ""), part))
void toy_check_failure(Run run, int status, const char *part, const char *file, int line);
/* The status, and a part of what was said on standard error. */
#define assert_fails(run, status, part) toy_check_failure(run, status, part, __FILE__, __LINE__)

#endif
