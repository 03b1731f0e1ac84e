/* --format t4: every trial, in the autotuning community's format for results. T4 knows one problem a file, so whichever
 * of the GPU, shape, precision and family differ between trials become parameters. The field "tunefork" holds the
 * trial's own identity, for table_json.c to read back. */
#include "export/trials.h"
#include "model/trial.h"

static const char *const identity[] = {"gpu", "shape", "precision", "family", "stage"};
static const char *const as_parameters[] = {"tunefork_gpu", "tunefork_shape", "tunefork_precision", "tunefork_family",
                                            "tunefork_stage"};
static const char *const invalidities[OUTCOME_COUNT] = {
    [OUTCOME_TIMED] = "correct",         [OUTCOME_REJECTED] = "constraints",
    [OUTCOME_COMPILE_ERROR] = "compile", [OUTCOME_COMPILE_TIMEOUT] = "timeout",
    [OUTCOME_REFUSED] = "runtime",       [OUTCOME_FAULT] = "runtime",
    [OUTCOME_HANG] = "timeout",          [OUTCOME_WRONG] = "correctness",
};

typedef struct {
    Digest first[COUNT_OF(identity)];
    bool varies[COUNT_OF(identity)];
    cJSON *results;
} Listing;

static void add_measurement(cJSON *measurements, const char *name, cJSON *value, const char *unit) {
    cJSON *measurement = json_push(measurements, cJSON_CreateObject());
    json_set_string(measurement, "name", name);
    json_set(measurement, "value", value);
    json_set_string(measurement, "unit", unit);
}

static void add_origin(Listing *listing, const cJSON *trial, cJSON *origin) {
    for (size_t i = 0; i < COUNT_OF(identity); i++) {
        const char *value = json_string(trial, identity[i], "");
        Digest digest = digest_add((Digest){0}, value);
        if (!digest_is_set(listing->first[i]))
            listing->first[i] = digest;
        listing->varies[i] |= !digest_equal(listing->first[i], digest);
        json_set_string(origin, identity[i], value);
    }
    json_set(origin, "config", cJSON_Duplicate(json_get(trial, "config"), true));
    json_set_string(origin, "outcome", json_string(trial, "outcome", ""));
    json_set_bool(origin, "validated", json_flag(trial, "validated"));
}

static void add_result(Listing *listing, const cJSON *trial) {
    int outcome = text_find(json_string(trial, "outcome", ""), outcome_names, OUTCOME_COUNT);
    const char *invalidity = invalidities[outcome < 0 ? OUTCOME_FAULT : outcome];
    bool is_timed = outcome == OUTCOME_TIMED, validated = json_flag(trial, "validated");
    double time_ms = json_number(trial, "span_ns", 0) / 1e6;
    cJSON *result = json_push(listing->results, cJSON_CreateObject());
    json_set_string(result, "timestamp", json_string(trial, "date", ""));
    json_set(result, "configuration", cJSON_Duplicate(json_get(trial, "config"), true));
    json_set_strings(result, "objectives", &objective_names[objective_of(trial)], 1);
    cJSON *times = json_set(result, "times", cJSON_CreateObject());
    json_set_rounded(times, "compilation_time", json_number(trial, "compile_s", 0) * 1e3, 6);
    if (is_timed)
        json_push(json_set(times, "runtimes", cJSON_CreateArray()), cJSON_CreateNumber(time_ms));
    json_set_string(result, "invalidity", invalidity);
    json_set_integer(result, "correctness", is_timed && validated);
    cJSON *measurements = json_set(result, "measurements", cJSON_CreateArray());
    add_measurement(measurements, "time", is_timed ? cJSON_CreateNumber(time_ms) : cJSON_CreateString(invalidity),
                    "Milliseconds");
    if (objective_of(trial) == OBJECTIVE_ENERGY)
        add_measurement(measurements, "energy",
                        is_timed ? cJSON_CreateNumber(json_number(trial, "energy_uj", 0) / 1e6)
                                 : cJSON_CreateString(invalidity),
                        "Joules");
    if (is_timed)
        add_measurement(
            measurements, "relative_error",
            validated ? cJSON_CreateNumber(json_number(trial, "error", 0)) : cJSON_CreateString("unvalidated"), "");
    add_origin(listing, trial, json_set(result, "tunefork", cJSON_CreateObject()));
}

bool export_t4(const ExportRequest *request, Text *output, Error *error) {
    SCOPED(json_free) cJSON *document = cJSON_CreateObject();
    json_set_string(document, "schema_version", "1.0.0");
    cJSON *metadata = json_set(document, "metadata", cJSON_CreateObject());
    json_set_string(metadata, "timeunit", "milliseconds");
    json_set_string(metadata, "task", request->space->name);
    Listing listing = {.results = json_set(document, "results", cJSON_CreateArray())};
    SCOPED(json_free) cJSON *trials = cJSON_CreateArray();
    bool done = trials_list(request, trials, error);
    JSON_EACH (trial, trials)
        add_result(&listing, trial);
    JSON_EACH (result, listing.results)
        for (size_t i = 0; i < COUNT_OF(identity); i++)
            if (listing.varies[i])
                cJSON_AddStringToObject(json_get(result, "configuration"), as_parameters[i],
                                        json_string(json_get(result, "tunefork"), identity[i], ""));
    json_print(output, document, JSON_INDENTED);
    text_add(output, "\n");
    return done;
}
