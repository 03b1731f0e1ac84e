#include "cli/demonstration.h"

#include "base/file.h"
#include "base/install.h"
#include "report/dry_run_text.h"
#include "report/summary.h"
#include "schedule/dry_run.h"
#include "store/store.h"

/* One of each family of a shipped task, in a few seconds on two cores. */
enum { COMPILED_VARIANTS = 4 };

static bool compile_samples(const Selection *selection, CompilerSettings settings, FILE *stream, Error *error) {
    Device device;
    const Workload *first = selection->workloads;
    Compiler *compiler = device_typical("sm_90", &device, error) ? compiler_create(settings, error) : NULL;
    Instance *instance =
        compiler ? instance_open(selection->space, &first->shape, first->precision, &device, WHOLE_SPACE, error) : NULL;
    SCOPED(json_free) cJSON *dry_run = instance ? dry_run_instance(instance, compiler, COMPILED_VARIANTS, error) : NULL;
    size_t succeeded = 0, failed = 0;
    bool checked = dry_run != NULL;
    if (checked) {
        dry_run_print(stream, selection->space->name, dry_run);
        dry_run_tally(dry_run, &succeeded, &failed);
        fputc('\n', stream);
    }
    instance_close(instance);
    compiler_free(compiler);
    return checked && (succeeded || error_set(error, STATUS_NO_RESULT, "none of the sampled variants compiles"));
}

typedef struct {
    bool as_json;
    cJSON *header;
    size_t trial_count;
    double best_ns;
} Playback;

static void play_trial(Playback *playback, const cJSON *record) {
    double span_ns = json_number(record, "span_ns", 0);
    if (!playback->trial_count++)
        printf("Replay: shape %s, %s, as recorded on %s. Nothing is measured now.\n", json_string(record, "shape", ""),
               json_string(record, "precision", ""), json_string(playback->header, "gpu", ""));
    if (span_ns <= 0 || (playback->best_ns > 0 && span_ns >= playback->best_ns))
        return;
    playback->best_ns = span_ns;
    printf("  trial %3zu, after %6s: best so far %9s, %s\n", playback->trial_count,
           label_duration(json_number(record, "elapsed_s", 0)).text, label_span(span_ns).text,
           json_string(record, "family", ""));
}

static void play_result(Playback *playback, const cJSON *record) {
    Result *result = store_read_result(record, &(Error){0});
    if (result && !result->provisional) {
        SCOPED(json_free) cJSON *line = result_describe(result, json_string(playback->header, "task", ""),
                                                        json_string(playback->header, "gpu", ""));
        json_set_bool(line, "replay", true);
        if (playback->as_json)
            json_print_line(line, JSON_COMPACT);
        else
            summary_print_result(stdout, result, line);
        playback->trial_count = 0;
        playback->best_ns = 0;
    }
    result_free(result);
}

static bool play(void *context, const cJSON *record, int64_t offset, Error *error) {
    (void)error;
    Playback *playback = context;
    const char *kind = json_string(record, "record", "");
    if (offset == 0)
        playback->header = cJSON_Duplicate(record, true);
    else if (text_equal(kind, "trial") && !playback->as_json &&
             text_equal(json_string(record, "stage", "main"), "main"))
        play_trial(playback, record);
    else if (text_equal(kind, "result"))
        play_result(playback, record);
    return true;
}

bool demonstration_run(const Selection *selection, CompilerSettings compiler, bool as_json, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    const char *task = selection->space->name;
    const char *path = arena_format(&arena, "%s/%s%s", install_data(&arena, "reports/recorded"), label_slug(task).text,
                                    journal_format.file_ending);
    bool recorded = file_exists(path);
    fprintf(
        stderr,
        "tune: there is no GPU to tune on: %s\ntune: compiling a few variants for sm_90%s; no result is written\n\n",
        error->message, recorded ? ", then replaying a recorded run" : "");
    Playback playback = {.as_json = as_json};
    bool done = compile_samples(selection, compiler, as_json ? stderr : stdout, error) &&
                (recorded ? journal_read(path, play, &playback, error)
                          : error_set(error, STATUS_ENVIRONMENT,
                                      "tuning %s needs a GPU, and it has no recorded run to replay", task));
    cJSON_Delete(playback.header);
    return done;
}
