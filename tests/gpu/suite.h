/* Runs `tune` on the GPU and compares its journal and results with what a test expects. A mismatch is printed and
 * counted but does not end the test, so that one log shows them all; `conclude` then fails it. */
#ifndef TUNEFORK_TESTS_GPU_SUITE_H
#define TUNEFORK_TESTS_GPU_SUITE_H

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "store/format.h"
#include "support/run.h"

typedef struct {
    Run run;
    const char *task;
    cJSON *results; /* one for each shape and precision */
    cJSON *trials;  /* the journal's, oldest first, with those of the test's earlier runs */
    cJSON *device;
    size_t mismatches;
} Tuned;

/* What must become of one variant in the end. `detail` is a shell pattern. */
typedef struct {
    const char *shape, *variant, *outcome, *detail;
} Fate;

static inline PRINTF_LIKE(3) void expect(Tuned *tuned, bool holds, const char *format, ...) {
    if (holds)
        return;
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "MISMATCH in %s: ", tuned->task);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    tuned->mismatches++;
}

static inline void conclude(const Tuned *tuned) {
    if (!tuned->mismatches)
        return;
    /* cmocka would cut a long message short. */
    fprintf(stderr, "tune ended with status %d and said:\n%s", tuned->run.status, tuned->run.err);
    fail_msg("%zu mismatches", tuned->mismatches);
}

static inline const char *shown(const cJSON *json) {
    return json ? test_json_text(json) : "nothing";
}

static inline bool field_is(const cJSON *object, const char *key, const char *value) {
    return text_equal(json_string(object, key, ""), value);
}

/* Of a trial, or of an entry of a result. */
static inline const char *variant_of(const cJSON *entry) {
    return json_string(json_get(entry, "config"), "variant", "");
}

static inline const char *suite_space(const char *task) {
    return test_data(test_format("gpu/spaces/%s.lua", task));
}

/* All tests share one cubin cache beside their programs, if it can be written. `options` are separated by spaces.
 * The sanitizer takes seconds a search, so it runs only where they ask for it. */
static inline Process *suite_start(const char *space, const char *options) {
    if (access(test_program("."), W_OK) == 0)
        test_setenv("TUNEFORK_CACHE", test_program("cubins"));
    size_t count = 0;
    char **words = text_split(
        test_arena(),
        test_format("--gpu 0 --out out --json %s%s", strstr(options, "sanitize") ? "" : "--no-sanitize ", options), ' ',
        &count);
    const char **arguments = arena_new(test_arena(), count + 4, sizeof *arguments);
    arguments[0] = tune_path();
    arguments[1] = "--space";
    arguments[2] = space;
    for (size_t i = 0; i < count; i++)
        arguments[3 + i] = *words[i] ? words[i] : NULL;
    return process_start(arguments);
}

/* NULL when the task has no such file yet. */
static inline const char *suite_file(const Format *format, const char *task) {
    size_t count = 0;
    char **paths = format_find(format, test_arena(), "out", task, &count);
    return count ? paths[0] : NULL;
}

static inline Tuned suite_finish(Process *process, const char *task, int status) {
    Tuned tuned = {.run = process_finish(process), .task = task, .trials = test_keep(cJSON_CreateArray())};
    tuned.results = test_json_lines(tuned.run.out);
    const char *journal = suite_file(&journal_format, task);
    for (cJSON *record = test_json_lines(journal ? test_read(journal) : "")->child; record; record = record->next) {
        if (field_is(record, "record", "trial"))
            json_push(tuned.trials, cJSON_Duplicate(record, true));
        if (field_is(record, "record", "run"))
            tuned.device = json_get(record, "device");
    }
    expect(&tuned, tuned.run.status == status, "status %d, not %d", tuned.run.status, status);
    return tuned;
}

/* Tries every variant of spaces/TASK.lua. */
static inline Tuned suite_tune(const char *task, const char *options, int status) {
    return suite_finish(suite_start(suite_space(task), test_format("--strategy exhaustive %s", options)), task, status);
}

static inline const cJSON *result_at(const Tuned *tuned, const char *shape) {
    const cJSON *result = tuned->results->child;
    while (result && !field_is(result, "shape", shape))
        result = result->next;
    return result;
}

/* A variant that falls in the finals has two records: the search's, and then the `last`. */
static inline const cJSON *find_trial(const Tuned *tuned, const char *shape, const char *variant, bool last) {
    const cJSON *found = NULL;
    for (const cJSON *trial = tuned->trials->child; trial && (last || !found); trial = trial->next)
        if (field_is(trial, "shape", shape) && text_equal(variant_of(trial), variant))
            found = trial;
    return found;
}

static inline void expect_trial(Tuned *tuned, const cJSON *trial, Fate fate) {
    const char *detail = json_string(trial, "detail", "");
    bool as_expected = field_is(trial, "outcome", fate.outcome) && fnmatch(fate.detail, detail, FNM_NOESCAPE) == 0;
    expect(tuned, as_expected, "%s, %s\n  expected %s: %s\n  got      %s: %s", fate.shape, fate.variant, fate.outcome,
           fate.detail, json_string(trial, "outcome", "no trial"), detail);
    expect(tuned, !as_expected || field_is(trial, "outcome", "timed") == (json_number(trial, "span_ns", 0) > 0),
           "a trial has a span exactly when it was timed: %s", shown(trial));
}

static inline void expect_fates(Tuned *tuned, const Fate *fates, size_t count) {
    for (size_t i = 0; i < count; i++)
        expect_trial(tuned, find_trial(tuned, fates[i].shape, fates[i].variant, true), fates[i]);
}

static inline void expect_winner(Tuned *tuned, const char *shape, const char *variant) {
    const cJSON *result = result_at(tuned, shape), *winner = json_get(result, "winner");
    const cJSON *trial = find_trial(tuned, shape, variant, true);
    expect(tuned, text_equal(variant_of(winner), variant) && json_flag(result, "validated"),
           "%s: '%s' should be the validated winner, not '%s'; it ended as %s %s", shape, variant, variant_of(winner),
           json_string(trial, "outcome", "no trial"), json_string(trial, "detail", ""));
}

static inline void expect_said(Tuned *tuned, const char *part) {
    expect(tuned, strstr(tuned->run.err, part) != NULL, "tune did not say \"%s\"", part);
}

#endif
