#include "cli/selection.h"

#include "report/comparison.h"

static bool read_precisions(Selection *selection, const Arguments *arguments, Arena *arena, Error *error) {
    size_t count = 0;
    const char **lists = arguments_all(arguments, "--precision", arena, &count);
    selection->precisions_given = count > 0;
    for (size_t i = 0; i < count; i++) {
        for (char **word = text_split(arena, lists[i], ',', NULL); *word; word++) {
            int found = text_find(*word, precision_names, PRECISION_COUNT);
            if (found < 0 && !text_equal(*word, "all"))
                return error_set(error, STATUS_BAD_INPUT,
                                 "--precision takes fp32, tf32, fp16, bf16, fp64 or all, not '%s'", *word);
            selection->all_precisions |= found < 0;
            for (int precision = 0; precision < PRECISION_COUNT; precision++)
                selection->precisions[precision] |= found < 0 ? precision <= PRECISION_FP16 : found == precision;
        }
    }
    return true;
}

static bool read_shapes(Selection *selection, const Arguments *arguments, Arena *arena, Error *error) {
    size_t count = 0;
    const char **requests = arguments_all(arguments, "--shape", arena, &count);
    selection->shapes_given = count > 0;
    if (!count) {
        requests = selection->space->shape_names;
        count = selection->space->shape_count;
    }
    selection->shapes = arena_new(arena, count, sizeof(Shape));
    for (size_t i = 0; i < count; i++) {
        Shape *shape = &selection->shapes[selection->shape_count];
        if (!space_shape(selection->space, requests[i], shape, error))
            return false;
        digest_map_put(&selection->shape_keys, shape_key(shape), 0);
        selection->shape_count = selection->shape_keys.count;
    }
    return true;
}

/* Counting is all that such a script is good for. */
static bool check_can_run(const Space *space, const Arguments *arguments, Error *error) {
    if (!space->cannot_run)
        return true;
    if (!text_equal(arguments->command->name, "check") ||
        !text_equal(arguments_string(arguments, "--compile", "0"), "0"))
        return error_set(error, STATUS_BAD_INPUT, "%s cannot run: %s", space->path, space->cannot_run);
    warn_user("%s can be counted but cannot run: %s", space->path, space->cannot_run);
    return true;
}

bool selection_read(Selection *selection, const Arguments *arguments, Arena *arena, Error *error) {
    *selection = (Selection){0};
    const char *name = arguments_required(arguments, "--space", error);
    if (!name || !read_precisions(selection, arguments, arena, error))
        return false;
    selection->uncovered = cJSON_CreateArray();
    selection->space = space_load_naming_uncovered(name, selection->uncovered, error);
    size_t family_count = 0, setting_count = 0;
    const char **families = arguments_all(arguments, "--family", arena, &family_count);
    const char **settings = arguments_all(arguments, "--set", arena, &setting_count);
    if (!selection->space || !check_can_run(selection->space, arguments, error) ||
        !space_select_families(selection->space, families, family_count, error))
        return false;
    const char *weights = arguments_string(arguments, "--weights", NULL);
    if (weights && !space_use_weights(selection->space, weights, error))
        return false;
    for (size_t i = 0; i < setting_count; i++)
        if (!space_set_values(selection->space, settings[i], error))
            return error_wrap(error, "--set");
    return read_shapes(selection, arguments, arena, error);
}

bool selection_list_workloads(Selection *selection, Arena *arena, Error *error) {
    selection->workloads = arena_new(arena, selection->shape_count * PRECISION_COUNT, sizeof(Workload));
    for (const Shape *shape = selection->shapes; shape < selection->shapes + selection->shape_count; shape++) {
        Precision own = PRECISION_COUNT;
        if ((!selection->precisions_given || selection->all_precisions) &&
            !space_own_precision(selection->space, shape, &own, error))
            return false;
        for (const Precision *precision = precisions_strictest_first;
             precision < precisions_strictest_first + PRECISION_COUNT; precision++)
            if (selection->precisions[*precision] || *precision == own)
                selection->workloads[selection->workload_count++] = (Workload){*shape, *precision};
    }
    return true;
}

void selection_release(Selection *selection) {
    space_free(selection->space);
    cJSON_Delete(selection->uncovered);
    digest_map_free(&selection->shape_keys);
    *selection = (Selection){0};
}

bool selection_read_compiler(const Arguments *arguments, CompilerSettings *settings, Error *error) {
    int64_t jobs = (int64_t)compiler_default_jobs();
    *settings = (CompilerSettings){0};
    bool read = arguments_integer(arguments, "--jobs", 1, 1024, &jobs, error) &&
                arguments_seconds(arguments, "--compile-timeout", &settings->timeout_s, error);
    settings->jobs = (size_t)jobs;
    return read;
}

bool selection_read_sanitizing(const Arguments *arguments, Sanitizing *sanitizing, Error *error) {
    bool required = arguments_flag(arguments, "--sanitize"), declined = arguments_flag(arguments, "--no-sanitize");
    *sanitizing = required ? SANITIZE_REQUIRED : declined ? SANITIZE_NEVER : SANITIZE_IF_POSSIBLE;
    if (required && declined)
        return error_set(error, STATUS_BAD_INPUT, "--sanitize and --no-sanitize exclude each other");
    return !required || sanitize_check_available(error);
}

bool selection_read_threshold(const Arguments *arguments, double *percent, Error *error) {
    const char *given = arguments_string(arguments, "--threshold", NULL);
    *percent = COMPARISON_DEFAULT_THRESHOLD_PERCENT;
    return !given || (text_to_number(given, percent) && *percent >= 0) ||
           error_set(error, STATUS_BAD_INPUT, "--threshold takes a percentage such as 5, not '%s'", given);
}

bool selection_covers(const Selection *selection, const Result *result) {
    return (!selection->shapes_given || digest_map_get(&selection->shape_keys, result->shape_key, NULL)) &&
           (!selection->precisions_given || selection->all_precisions || selection->precisions[result->precision]);
}

static bool read_gpus(const char *list, WorkerSettings *settings, Arena *arena, Error *error) {
    size_t count = 0;
    char **words = text_split(arena, list, ',', &count);
    for (size_t i = 0; i < count && !text_equal(list, "all"); i++) {
        int64_t index = 0;
        if (!text_to_integer(words[i], &index) || index < 0 || index > INT16_MAX || count > WORKERS_MAX_GPUS)
            return error_set(error, STATUS_BAD_INPUT,
                             "--gpu takes a number from 0, a list such as 0,1, or all, not '%s'", list);
        for (size_t j = 0; j < i; j++)
            if (settings->gpus[j] == index)
                return error_set(error, STATUS_BAD_INPUT, "--gpu names GPU %s twice", words[i]);
        settings->gpus[settings->gpu_count++] = (int)index;
    }
    return true;
}

bool selection_read_workers(const Arguments *arguments, WorkerSettings *settings, Arena *arena, Error *error) {
    /* Few kernels worth tuning take a second. The slowest step of a worker's own is loading cuDNN from a cold disk. */
    *settings = (WorkerSettings){.client = {.kernel_timeout_s = 5, .device_timeout_s = 60}};
    return read_gpus(arguments_string(arguments, "--gpu", "0"), settings, arena, error) &&
           selection_read_compiler(arguments, &settings->compiler, error) &&
           arguments_seconds(arguments, "--kernel-timeout", &settings->client.kernel_timeout_s, error) &&
           arguments_seconds(arguments, "--device-timeout", &settings->client.device_timeout_s, error);
}
