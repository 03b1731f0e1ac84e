/* A table from a journal: the trials of one shape and precision class. A first pass finds the problems and the latest
 * record of each configuration, and a second takes those of the chosen problem.
 *
 * Of a "trial" record it reads "shape" (a name, or an object of sizes), "precision", "family", "config" and the Trial.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "import/table_reader.h"
#include "model/trial.h"
#include "store/journal.h"

typedef struct {
    const char *shape, *precision;
    Digest key;
    size_t trial_count;
} RecordedProblem;

typedef struct {
    TableBuilder *builder;
    RecordedProblem *problems;
    size_t problem_count, problem_capacity;
    DigestMap problem_places;
    DigestMap latest_offsets;      /* by problem, family and configuration */
    const RecordedProblem *chosen; /* NULL in the first pass */
} Reading;

typedef struct {
    RecordedProblem problem;
    const char *family;
    const cJSON *config;
    Digest key;
    double time_ms;
} Entry;

static const char *decode_shape(Decoder *decoder, const cJSON *record) {
    const cJSON *sizes = json_get(record, "shape");
    /* A stage's problem has its sizes in its name. */
    if (!text_equal(json_string(record, "stage", "main"), "main"))
        return decode_string(decoder, record, "stage");
    if (!cJSON_IsObject(sizes))
        return decode_string(decoder, record, "shape");
    char *shape = config_text(decoder->arena, sizes);
    for (char *space = strchr(shape, ' '); space; space = strchr(space, ' '))
        *space = ',';
    return shape;
}

static Entry decode_entry(Decoder *decoder, const cJSON *record) {
    Entry entry = {.config = json_get(record, "config")};
    entry.problem.shape = decode_shape(decoder, record);
    entry.problem.precision = decode_string(decoder, record, "precision");
    entry.problem.key = digest_add(digest_add((Digest){0}, entry.problem.shape), entry.problem.precision);
    entry.family = decode_string(decoder, record, "family");
    if (cJSON_IsObject(entry.config))
        entry.key = digest_join(digest_add(entry.problem.key, entry.family), json_digest(entry.config));
    else
        decode_fail(decoder, "config", "an object");
    Trial trial;
    trial_decode(decoder, record, &trial);
    entry.time_ms = trial.outcome == OUTCOME_TIMED ? trial.timing.span_ns / 1e6 : INFINITY;
    return entry;
}

static void count_entry(Reading *reading, const Entry *entry, int64_t offset) {
    size_t place = 0;
    if (digest_map_enrol(&reading->problem_places, entry->problem.key, &place)) {
        Arena *arena = &reading->builder->table->arena;
        RecordedProblem problem = entry->problem;
        problem.shape = arena_string(arena, problem.shape);
        problem.precision = arena_string(arena, problem.precision);
        ARRAY_PUSH(reading->problems, reading->problem_count, reading->problem_capacity, problem);
    }
    reading->problems[place].trial_count += !digest_map_get(&reading->latest_offsets, entry->key, NULL);
    digest_map_put(&reading->latest_offsets, entry->key, (size_t)offset);
}

static bool take_entry(const Reading *reading, const Entry *entry, int64_t offset, Arena *arena, Error *error) {
    size_t latest = 0;
    if (!digest_equal(entry->problem.key, reading->chosen->key) ||
        !digest_map_get(&reading->latest_offsets, entry->key, &latest) || latest != (size_t)offset)
        return true;
    size_t count = json_count(entry->config);
    const char **names = (const char **)arena_new(arena, count + 1, sizeof *names);
    Value *values = arena_new(arena, count + 1, sizeof *values);
    const cJSON *field = entry->config->child;
    for (size_t i = 0; i < count; i++, field = field->next) {
        names[i] = field->string;
        if (!value_decode(field, &values[i]))
            return error_set(error, STATUS_BAD_INPUT, "'%s' is not a number, a boolean or a string", names[i]);
    }
    uint16_t family = 0;
    return table_add_family(reading->builder, entry->family, names, count, &family, error) &&
           table_add_row(reading->builder, family, values, entry->time_ms, error);
}

static bool visit(void *context, const cJSON *record, int64_t offset, Error *error) {
    Reading *reading = context;
    if (!text_equal(json_string(record, "record", ""), "trial"))
        return true;
    SCOPED(arena_free) Arena arena = {0};
    Decoder decoder = {.arena = &arena, .error = error};
    Entry entry = decode_entry(&decoder, record);
    bool done = !decoder.failed;
    if (done && reading->chosen)
        done = take_entry(reading, &entry, offset, &arena, error);
    else if (done)
        count_entry(reading, &entry, offset);
    return done || error_wrap(error, "the trial at byte %lld", (long long)offset);
}

/* The same comma-separated parts, in any order. */
static bool is_same_shape(Arena *arena, const char *left, const char *right) {
    size_t left_count = 0, right_count = 0;
    const char *const *left_parts = (const char *const *)text_split(arena, left, ',', &left_count);
    const char *const *right_parts = (const char *const *)text_split(arena, right, ',', &right_count);
    bool same = left_count == right_count;
    for (size_t i = 0; i < left_count && same; i++)
        same = text_find(left_parts[i], right_parts, right_count) >= 0;
    return same;
}

static bool choose_problem(Reading *reading, Error *error) {
    Table *table = reading->builder->table;
    TableChoice choice = reading->builder->choice;
    size_t matches = 0;
    SCOPED(text_free) Text all = {0};
    for (size_t i = 0; i < reading->problem_count; i++) {
        const RecordedProblem *problem = &reading->problems[i];
        text_format(&all, "%s--shape %s --precision %s", i ? "; " : "", problem->shape, problem->precision);
        if ((choice.shape && !is_same_shape(&table->arena, problem->shape, choice.shape)) ||
            (choice.precision && !text_equal(problem->precision, choice.precision)))
            continue;
        if (!matches++ || problem->trial_count > reading->chosen->trial_count)
            reading->chosen = problem;
    }
    if (matches)
        table->problem = arena_format(
            &table->arena, "shape %s, precision %s%s", reading->chosen->shape, reading->chosen->precision,
            matches > 1 ? arena_format(&table->arena, " (of %zu problems, the one with most trials)", matches) : "");
    else if (reading->problem_count)
        error_format(error, STATUS_BAD_INPUT, "no trials of that shape and precision; it has %s", text_string(&all));
    else
        error_format(error, STATUS_BAD_INPUT, "the journal holds no trials");
    return matches > 0;
}

bool table_is_journal(const char *text) {
    return *text == '{' && memmem(text, strcspn(text, "\n"), journal_format.name, strlen(journal_format.name));
}

bool table_read_journal(TableBuilder *builder, Error *error) {
    Reading reading = {.builder = builder};
    bool done = journal_read(builder->path, visit, &reading, error) && choose_problem(&reading, error) &&
                journal_read(builder->path, visit, &reading, error);
    free(reading.problems);
    digest_map_free(&reading.problem_places);
    digest_map_free(&reading.latest_offsets);
    return done;
}
