/* tune check: loads a script, counts its configurations, plans some and compiles some. Needs no GPU. */
#include <stdlib.h>
#include <string.h>

#include "cli/selection.h"
#include "report/dry_run_text.h"
#include "schedule/dry_run.h"
#include "script/trace.h"

typedef struct {
    Selection selection;
    Device *devices;
    size_t device_count;
    CompilerSettings settings;
    Compiler *compiler;
    int64_t compile_count;
    bool as_json, enumerate;
    cJSON *dry_runs;
} Check;

static bool start_compiler(Check *check, Error *error) {
    check->settings.whole_logs = true;
    return check->compiler || (check->compiler = compiler_create(check->settings, error));
}

/* The compiler is asked only about an architecture that has no typical GPU. */
static bool add_device(Check *check, const char *name, Arena *arena, Error *error) {
    Device *device = &check->devices[check->device_count++];
    if (device_typical(name, device, error))
        return true;
    if (!start_compiler(check, error))
        return false;
    size_t count = 0;
    char **known = text_split(arena, compiler_architectures(check->compiler), ',', &count);
    for (size_t i = 0; i < count && *known[i]; i++) {
        const char *number = known[i] + strlen("sm_");
        *device = device_resembling(strtol(number, NULL, 10));
        if (text_equal(name, known[i]) || text_equal(name, number) || text_equal(name, device_target(device).text))
            return true;
    }
    return *known[0] && error_set(error, STATUS_BAD_INPUT, "unknown architecture '%s'; known: %s", name,
                                  compiler_architectures(check->compiler));
}

static bool read_devices(Check *check, const Arguments *arguments, Arena *arena, Error *error) {
    size_t count = 0;
    const char **given = arguments_all(arguments, "--arch", arena, &count), *list = count ? given[0] : "sm_90";
    for (size_t i = 1; i < count; i++)
        list = arena_format(arena, "%s,%s", list, given[i]);
    if (text_equal(list, "all") && !start_compiler(check, error))
        return false;
    char **names = text_split(arena, check->compiler ? compiler_architectures(check->compiler) : list, ',', &count);
    check->devices = arena_new(arena, count, sizeof(Device));
    for (size_t i = 0; i < count; i++)
        if (!add_device(check, names[i], arena, error))
            return false;
    return true;
}

static bool dry_run_all(Check *check, Error *error) {
    const Selection *selection = &check->selection;
    for (size_t i = 0; i < check->device_count * selection->workload_count; i++) {
        const Workload *workload = &selection->workloads[i % selection->workload_count];
        const Device *device = &check->devices[i / selection->workload_count];
        Instance *instance =
            instance_open(selection->space, &workload->shape, workload->precision, device, WHOLE_SPACE, error);
        bool is_sound = instance && (!workload->shape.range.dimension || trace_check_range(instance, error));
        cJSON *dry_run =
            is_sound ? dry_run_instance(instance, check->compiler, (size_t)check->compile_count, error) : NULL;
        bool done = dry_run && (!check->enumerate || dry_run_enumerate(instance, dry_run, error));
        instance_close(instance);
        json_push(check->dry_runs, dry_run);
        if (!done)
            return false;
        if (!check->as_json)
            dry_run_print(stdout, selection->space->name, dry_run);
    }
    return true;
}

/* The counts at the top are the first architecture's, shape's and precision's. */
static void print_json(const Check *check) {
    SCOPED(json_free) cJSON *json = cJSON_CreateObject();
    json_set_string(json, "task", check->selection.space->name);
    json_merge(json, check->dry_runs->child);
    cJSON_AddItemReferenceToObject(json, "shapes", check->dry_runs);
    json_print_line(json, JSON_COMPACT);
}

static void print_uncovered(cJSON *uncovered) {
    SCOPED(json_free) cJSON *json = cJSON_CreateObject();
    json_set(json, "regions", cJSON_CreateArray());
    cJSON_AddItemReferenceToObject(json, "uncovered", uncovered);
    json_print_line(json, JSON_COMPACT);
}

static bool conclude(const Check *check, Error *error) {
    size_t succeeded = 0, failed = 0;
    JSON_EACH (dry_run, check->dry_runs)
        dry_run_tally(dry_run, &succeeded, &failed);
    if (check->as_json)
        print_json(check);
    if (failed)
        return error_set(error, STATUS_NO_RESULT, "%zu of %zu samples do not compile or do not fit their launch",
                         failed, failed + succeeded);
    return succeeded || !check->compile_count || error_set(error, STATUS_NO_RESULT, "every sample was rejected");
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    Check check = {.as_json = arguments_flag(arguments, "--json"),
                   .enumerate = arguments_flag(arguments, "--enumerate"),
                   .dry_runs = cJSON_CreateArray()};
    bool done = arguments_integer(arguments, "--compile", 0, 10000, &check.compile_count, error) &&
                selection_read_compiler(arguments, &check.settings, error) &&
                read_devices(&check, arguments, arena, error) &&
                selection_read(&check.selection, arguments, arena, error) &&
                selection_list_workloads(&check.selection, arena, error);
    if (check.as_json && json_count(check.selection.uncovered))
        print_uncovered(check.selection.uncovered);
    done = done && (!check.compile_count || start_compiler(&check, error)) && dry_run_all(&check, error) &&
           conclude(&check, error);
    compiler_free(check.compiler);
    selection_release(&check.selection);
    cJSON_Delete(check.dry_runs);
    return done;
}

const Command command_check = {
    .name = "check",
    .summary = "Load a script, count its configurations and compile samples, without a GPU.",
    .usage = "--space FILE [--arch sm_90] [--compile N] [--json]",
    .options =
        (const Option[]){
            OPTION_SPACE,
            {"--arch", "ARCH", "one that the compiler knows, a list, or all (default: sm_90)", true},
            {"--enumerate", NULL, "also visit every allowed configuration, however long it takes", false},
            {"--compile", "N", "compile N variants at each shape, defaults and hints first", false},
            OPTION_SHAPE,
            OPTION_PRECISION,
            OPTION_FAMILY,
            OPTION_SET,
            OPTION_WEIGHTS,
            OPTION_JOBS,
            OPTION_COMPILE_TIMEOUT,
            OPTION_JSON,
            {0},
        },
    .examples = "tune check --space gemm_gelu.lua\n"
                "tune check --space my_kernel.lua --arch sm_80 --compile 8",
    .run = run,
};
