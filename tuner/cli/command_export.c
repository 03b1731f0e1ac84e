/* tune export: writes stored results as code for another build, or as data. It needs no GPU. */
#include <string.h>

#include "base/output.h"
#include "cli/selection.h"
#include "export/export.h"
#include "export/spelling.h"

static const ExportFormat *read_format(const Arguments *arguments, Arena *arena, Error *error) {
    size_t count = 0;
    while (export_formats[count].name)
        count++;
    const char **names = arena_new(arena, count, sizeof *names);
    for (size_t i = 0; i < count; i++)
        names[i] = export_formats[i].name;
    int choice = 0;
    return arguments_required(arguments, "--format", error) &&
                   arguments_choice(arguments, "--format", names, count, &choice, error)
               ? &export_formats[choice]
               : NULL;
}

static bool read_name(ExportRequest *request, const Arguments *arguments, Arena *arena, Error *error) {
    const char *word = spelling_word(arena, request->space->name);
    if (!spelling_is_identifier(word) || *word == '_')
        word = spelling_word(arena, arena_format(arena, "task_%s", word));
    request->name = arguments_string(arguments, "--name", word);
    return spelling_is_identifier(request->name) ||
           error_set(error, STATUS_BAD_INPUT, "--name takes letters, digits and '_', with no digit first, not '%s'",
                     request->name);
}

static bool read_cover(ExportRequest *request, const Arguments *arguments, Arena *arena, Error *error) {
    const char *text = arguments_string(arguments, "--cover", NULL);
    double percent = 0;
    if (!text)
        return true;
    if (!text_ends_with(text, "%") || !text_to_number(arena_slice(arena, text, strlen(text) - 1), &percent) ||
        percent < 0)
        return error_set(error, STATUS_BAD_INPUT, "--cover takes the loss that is accepted, such as 5%%, not '%s'",
                         text);
    request->cover_loss = percent / 100;
    return true;
}

static bool read_request(ExportRequest *request, const Selection *selection, const Arguments *arguments, Arena *arena,
                         Error *error) {
    *request = (ExportRequest){.space = selection->space,
                               .script = arguments_string(arguments, "--space", ""),
                               .folder = arguments_string(arguments, "--from", "reports"),
                               .shapes = selection->shapes,
                               .shape_count = selection->shapes_given ? selection->shape_count : 0,
                               .cover_loss = -1,
                               .allow_other_binaries = arguments_flag(arguments, "--allow-other-binaries")};
    if (selection->precisions_given && !selection->all_precisions)
        memcpy(request->precisions, selection->precisions, sizeof request->precisions);
    const char *arch = arguments_string(arguments, "--arch", NULL);
    Device device = {0};
    int cache = CACHE_COLD, timer = TIMER_CUPTI, objective = OBJECTIVE_TIME;
    bool read = (!arch || device_typical(arch, &device, error)) && read_name(request, arguments, arena, error) &&
                read_cover(request, arguments, arena, error) &&
                arguments_choice(arguments, "--cache", cache_mode_names, CACHE_MODE_COUNT, &cache, error) &&
                arguments_choice(arguments, "--timer", timer_names, TIMER_KIND_COUNT, &timer, error) &&
                arguments_choice(arguments, "--objective", objective_names, OBJECTIVE_COUNT, &objective, error) &&
                selection_read_compiler(arguments, &request->compiler, error);
    request->arch = device.arch;
    request->cache = cache_mode_names[cache];
    request->timer = timer_names[timer];
    request->skip_stale = arguments_flag(arguments, "--skip-stale");
    request->objective = (Objective)objective;
    return read;
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    SCOPED(selection_release) Selection selection = {0};
    ExportRequest request;
    SCOPED(text_free) Text output = {0};
    const ExportFormat *format = read_format(arguments, arena, error);
    const char *path = format ? arguments_required(arguments, "-o", error) : NULL;
    bool done = path && selection_read(&selection, arguments, arena, error) &&
                read_request(&request, &selection, arguments, arena, error) && format->write(&request, &output, error);
    return done && output_write(path, text_string(&output), output.length, arguments_flag(arguments, "--force"), error);
}

const Command command_export = {
    .name = "export",
    .summary = "Write the stored winners as code that runs without the tuner. Needs no GPU.",
    .usage = "--space FILE --format FORMAT [--from DIR] -o PATH",
    .options =
        (const Option[]){
            OPTION_SPACE,
            {"--format", "FORMAT", "c, cuda, torch, defines, t4 or csv", false},
            {"-o", "PATH", "the file to write, or - for standard output", false},
            OPTION_FORCE,
            OPTION_FROM,
            OPTION_SHAPE,
            {"--precision", "CLASS", "fp32, tf32, fp16, bf16, fp64 or a list (default: all that are stored)", true},
            {"--family", "NAME", "the best of this kernel family in place of the winner; may be repeated", true},
            {"--arch", "sm_NN", "only GPUs of this architecture (default: all that are stored)", false},
            {"--cache", "cold|warm", "which result to take where both are stored (default: cold)", false},
            {"--timer", "cupti|events", "the same (default: cupti)", false},
            {"--objective", "time|energy", "the same, and whose trials t4 and csv list (default: time)", false},
            {"--skip-stale", NULL, "leave out results that are stale or have failed, rather than refuse", false},
            {"--cover", "PERCENT%", "let shapes be this much slower so that they share few configurations", false},
            {"--name", "NAME", "starts every generated name (default: the task's name)", false},
            {"--allow-other-binaries", NULL, "embed binaries that differ from the validated ones, marked as such",
             false},
            OPTION_JOBS,
            OPTION_COMPILE_TIMEOUT,
            {0},
        },
    .examples = "tune export --space gemm_gelu.lua --format c -o gemm_gelu.h\n"
                "tune export --space gemm_gelu.lua --format defines --shape large --precision tf32 -o tiles.h",
    .run = run,
};
