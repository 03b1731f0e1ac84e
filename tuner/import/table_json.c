/* A table from a T4 results file, a Kernel Tuner cache or KTT's results. A configuration that the other tuner's
 * constraints ruled out is no row; any other failure is a row without a time. */
#include <math.h>
#include <string.h>
#include <strings.h>

#include "import/json_entries.h"
#include "import/table_reader.h"

enum { LISTED_BYTES = 2000 };
static const char *const members[] = {"results", "cache", "Results"};

/* Old versions of Kernel Tuner give a failure the time 1e20. */
static const double FAILURE_MS = 1e19;

typedef struct {
    TableBuilder *builder;
    JsonEntries entries;
    Arena arena; /* of one entry */
    const char *other_objective, *kernel;
    Text passed_over; /* the options that would choose each problem, and a semicolon */
    size_t excluded_count;
    bool unit_is_assumed, is_unvalidated;
} Reading;

static bool read_unit(Reading *reading, const char *unit, double *unit_ms, Error *error) {
    static const struct {
        const char *symbol, *start;
        double ms;
    } units[] = {{"ns", "nano", 1e-6}, {"us", "micro", 1e-3}, {"ms", "mil", 1}, {"s", "sec", 1e3}};
    reading->unit_is_assumed |= !*unit;
    *unit_ms = *unit ? 0 : 1;
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (!strcasecmp(unit, units[i].symbol) || !strncasecmp(unit, units[i].start, strlen(units[i].start)))
            *unit_ms = units[i].ms;
    return *unit_ms > 0 || error_set(error, STATUS_BAD_INPUT, "'%s' is not a known unit of time", unit);
}

static double time_or_failure(const cJSON *time, double unit_ms) {
    double number = cJSON_IsNumber(time) ? time->valuedouble : 0;
    if (cJSON_IsString(time) && !text_to_number(time->valuestring, &number))
        return INFINITY;
    double time_ms = number * unit_ms;
    return time_ms > 0 && time_ms < FAILURE_MS ? time_ms : INFINITY;
}

/* `objectives` is a name, or a list of names. */
static void note_objectives(Reading *reading, const cJSON *objectives) {
    for (const cJSON *item = cJSON_IsArray(objectives) ? objectives->child : NULL; item; item = item->next)
        note_objectives(reading, item);
    const char *name = cJSON_GetStringValue(objectives);
    if (name && !reading->other_objective && !strcasestr(name, "time") && !strcasestr(name, "duration"))
        reading->other_objective = arena_string(&reading->builder->table->arena, name);
}

/* A parameter's value may be a list, which becomes its text. */
static bool add_row(Reading *reading, const char *family_name, const char **names, size_t count, const cJSON *values,
                    double time_ms, Error *error) {
    uint16_t family = 0;
    if (!table_add_family(reading->builder, family_name, names, count, &family, error))
        return false;
    Value row[CONFIG_MAX_PARAMETERS];
    for (size_t i = 0; i < count; i++) {
        const cJSON *value = json_get(values, names[i]);
        if (!value)
            return error_set(error, STATUS_BAD_INPUT, "it has no value for '%s'", names[i]);
        if (!value_decode(value, &row[i]))
            row[i] = (Value){.kind = VALUE_STRING, .string = json_text(&reading->arena, value)};
    }
    return table_add_row(reading->builder, family, row, time_ms, error);
}

static bool read_cache_entry(Reading *reading, const cJSON *entry, Error *error) {
    Decoder decoder = {.arena = &reading->arena, .error = error};
    size_t count = 0;
    const char **names = decode_strings(&decoder, reading->entries.head, "tune_params_keys", &count);
    if (!count)
        return error_set(error, STATUS_BAD_INPUT, "the cache has no tune_params_keys");
    /* A list since Kernel Tuner 1.5. Versions that have no "__error__" put the failure in the objective's place. */
    const cJSON *objectives = json_get(reading->entries.head, "objective");
    const char *first = cJSON_GetStringValue(cJSON_IsArray(objectives) ? objectives->child : objectives);
    const char *objective = first ? first : "time";
    const char *failure =
        json_string(entry, "__error__", json_string(entry, objective, json_string(entry, "time", "")));
    double number = 0;
    if (text_to_number(failure, &number))
        failure = "";
    note_objectives(reading, objectives);
    if (text_equal(failure, "InvalidConfig")) {
        reading->excluded_count++;
        return true;
    }
    if (!*failure && !json_get(entry, "time"))
        return error_set(error, STATUS_BAD_INPUT, "it has no time");
    double time_ms = *failure ? INFINITY : time_or_failure(json_get(entry, "time"), 1);
    return !decoder.failed && add_row(reading, "", names, count, entry, time_ms, error);
}

/* The measurement that is called a time, or else the mean of the runs. */
static bool read_t4_time(Reading *reading, const cJSON *result, double *time_ms, Error *error) {
    static const char *const time_names[] = {"time", "Time", "TotalDuration", "KernelDuration", "runtime"};
    const cJSON *measurement = json_first(json_get(result, "measurements"));
    while (measurement && text_find(json_string(measurement, "name", ""), time_names, COUNT_OF(time_names)) < 0)
        measurement = measurement->next;
    const char *unit = json_string(measurement, "unit", "");
    unit = *unit ? unit : json_string(json_get(reading->entries.head, "metadata"), "timeunit", "");
    double unit_ms = 0;
    if (!read_unit(reading, unit, &unit_ms, error))
        return false;
    const cJSON *runs = json_get(json_get(result, "times"), "runtimes");
    if (!measurement && !json_count(runs))
        return error_set(error, STATUS_BAD_INPUT, "it has neither a measurement named time nor runtimes");
    double mean_ms = 0, run_count = (double)json_count(runs);
    JSON_EACH (run, runs)
        mean_ms += time_or_failure(run, unit_ms) / run_count;
    *time_ms = measurement ? time_or_failure(json_get(measurement, "value"), unit_ms) : mean_ms;
    return true;
}

/* This program's own T4 files can hold several problems. The first that fits the choice is read. */
static bool is_chosen(Reading *reading, const cJSON *origin) {
    Table *table = reading->builder->table;
    TableChoice choice = reading->builder->choice;
    const char *stage = json_string(origin, "stage", "main"), *precision = json_string(origin, "precision", "");
    /* As in a journal, a stage's problem goes by its own name. */
    const char *shape = text_equal(stage, "main") ? json_string(origin, "shape", "") : stage;
    const char *problem =
        arena_format(&reading->arena, "shape %s, precision %s, %s", shape, precision, json_string(origin, "gpu", ""));
    if (!table->problem && (!choice.shape || text_equal(choice.shape, shape)) &&
        (!choice.precision || text_equal(choice.precision, precision)))
        table->problem = arena_string(&table->arena, problem);
    const char *options = arena_format(&reading->arena, "--shape %s --precision %s;", shape, precision);
    if (!table->problem && reading->passed_over.length < LISTED_BYTES &&
        !strstr(text_string(&reading->passed_over), options))
        text_format(&reading->passed_over, " %s", options);
    return table->problem && text_equal(table->problem, problem);
}

/* In the order of a family that has the same ones, so that the order of a JSON object's fields does not matter. */
static const char **parameter_names(Reading *reading, const cJSON *config) {
    const Table *table = reading->builder->table;
    size_t count = json_count(config), found = 0;
    const char **names = arena_new(&reading->arena, count + 1, sizeof *names);
    for (size_t i = 0; i < table->family_count && found < count; i++)
        for (found = 0; table->families[i].parameter_count == count && found < count; found++) {
            names[found] = table->families[i].parameters[found].name;
            if (!json_get(config, names[found]))
                break;
        }
    size_t position = 0;
    for (const cJSON *field = config->child; field && found < count; field = field->next)
        names[position++] = field->string;
    return names;
}

static bool read_t4_entry(Reading *reading, const cJSON *result, Error *error) {
    const cJSON *origin = json_get(result, "tunefork");
    const cJSON *config = json_get(origin ? origin : result, origin ? "config" : "configuration");
    const char *invalidity = json_string(result, "invalidity", "correct");
    if (!cJSON_IsObject(config))
        return error_set(error, STATUS_BAD_INPUT, "it has no configuration");
    if (origin && !is_chosen(reading, origin))
        return true;
    if (text_equal(invalidity, "constraints")) {
        reading->excluded_count++;
        return true;
    }
    note_objectives(reading, json_get(result, "objectives"));
    reading->is_unvalidated |= cJSON_IsFalse(json_get(origin, "validated"));
    double time_ms = INFINITY;
    return (!text_equal(invalidity, "correct") || read_t4_time(reading, result, &time_ms, error)) &&
           add_row(reading, json_string(origin, "family", ""), parameter_names(reading, config), json_count(config),
                   config, time_ms, error);
}

static bool read_ktt_entry(Reading *reading, const cJSON *result, Error *error) {
    const cJSON *pairs = json_get(result, "Configuration"), *time = json_get(result, "TotalDuration");
    const char *kernel = json_string(result, "KernelName", "");
    const char *unit = json_string(json_get(reading->entries.head, "Metadata"), "TimeUnit", "");
    bool is_timed = text_equal(json_string(result, "Status", "Ok"), "Ok");
    if (!cJSON_IsArray(pairs) || (is_timed && !time))
        return error_set(error, STATUS_BAD_INPUT, "it has no %s",
                         cJSON_IsArray(pairs) ? "TotalDuration" : "Configuration");
    if (!reading->kernel)
        reading->kernel = arena_string(&reading->builder->table->arena, kernel);
    if (!text_equal(kernel, reading->kernel))
        return error_set(error, STATUS_BAD_INPUT,
                         "it is of the kernel '%s', after results of '%s'; save each kernel's in a file of its own",
                         kernel, reading->kernel);
    Decoder decoder = {.arena = &reading->arena, .error = error};
    SCOPED(json_free) cJSON *config = cJSON_CreateObject();
    JSON_EACH (pair, pairs)
        if (!cJSON_AddItemReferenceToObject(config, decode_string(&decoder, pair, "Name"), json_get(pair, "Value")))
            decode_fail(&decoder, "Value", "a number, a boolean or a string");
    double unit_ms = 0;
    return !decoder.failed && read_unit(reading, unit, &unit_ms, error) &&
           add_row(reading, "", parameter_names(reading, config), json_count(config), config,
                   is_timed ? time_or_failure(time, unit_ms) : INFINITY, error);
}

static bool read_entry(Reading *reading, size_t index, const char *text, Error *error) {
    static bool (*const readers[COUNT_OF(members)])(Reading *, const cJSON *,
                                                    Error *) = {read_t4_entry, read_cache_entry, read_ktt_entry};
    SCOPED(json_free) cJSON *entry = json_entries_parse(&reading->entries, index, error);
    bool done = entry && readers[reading->entries.member](reading, entry, error);
    arena_free(&reading->arena);
    size_t line = 1;
    for (const char *at = text; !done && at < reading->entries.spans[index].start; at++)
        line += *at == '\n';
    return done || error_wrap(error, "entry %zu, which starts on line %zu", index + 1, line);
}

static void warn_of_losses(const Reading *reading) {
    const char *path = reading->builder->path;
    if (reading->entries.is_cut_short)
        warn_user("%s is cut short; read its %zu whole entries", path, reading->entries.count);
    if (reading->excluded_count)
        warn_user("%s: left out %zu configurations that their constraints ruled out", path, reading->excluded_count);
    if (reading->other_objective)
        warn_user("%s was tuned for %s, but configurations are ranked by time alone", path, reading->other_objective);
    if (reading->unit_is_assumed)
        warn_user("%s names no unit of time; taking milliseconds", path);
    if (reading->is_unvalidated)
        warn_user("%s: its results are unvalidated", path);
}

bool table_is_json(const char *text) {
    return text[strspn(text, " \t\r\n")] == '{';
}

bool table_read_json(TableBuilder *builder, const char *text, Error *error) {
    Reading reading = {.builder = builder};
    bool done = json_entries_find(&reading.entries, text, members, COUNT_OF(members), error);
    const char *version = json_string(reading.entries.head, "schema_version", "1.");
    if (done && (reading.entries.member < 0 || json_get(reading.entries.head, "format")))
        done = error_set(error, STATUS_BAD_INPUT,
                         "it is not a T4 file, a Kernel Tuner cache, KTT's results or a journal%s",
                         json_get(reading.entries.head, "ConfigurationSpace") ? "; a T1 file holds no times" : "");
    else if (done && *version > '1')
        done = error_set(error, STATUS_BAD_INPUT, "it has schema_version %s; this program reads version 1", version);
    for (size_t i = 0; done && i < reading.entries.count; i++)
        done = read_entry(&reading, i, text, error);
    if (done && !builder->table->problem && reading.passed_over.length)
        done = error_set(error, STATUS_BAD_INPUT, "no trials of that shape and precision; it has%.*s",
                         (int)reading.passed_over.length - 1, reading.passed_over.data);
    if (done)
        warn_of_losses(&reading);
    text_free(&reading.passed_over);
    json_entries_free(&reading.entries);
    return done;
}
