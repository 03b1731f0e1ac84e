/* tune init: writes a first script, with a kernel or for one. It replaces no file. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/install.h"
#include "base/json.h"
#include "cli/command.h"
#include "compile/compiler.h"
#include "script/draft.h"

static bool is_plain_name(const char *name) {
    for (const char *at = name; *at; at++)
        if ((unsigned char)*at < ' ' || strchr("\"\\", *at))
            return false;
    return *name && *name != '.' && strlen(name) <= 100;
}

static const char *starter(const char *file, const char *name, Arena *arena) {
    static const char placeholder[] = "@NAME@";
    const char *text = "", *rest = install_embedded(file);
    for (const char *at; (at = strstr(rest, placeholder)); rest = at + strlen(placeholder))
        text = arena_format(arena, "%s%.*s%s", text, (int)(at - rest), rest, name);
    return arena_format(arena, "%s%s", text, rest);
}

static bool write_file(const char *path, const char *text, Error *error) {
    if (!file_replace(path, text, strlen(text), FILE_DURABLE, error))
        return false;
    printf("wrote %s\n", path);
    return true;
}

/* Tells lua-language-server, and so most editors, where the API's annotations are. */
static bool write_editor_settings(const char *script_path, Arena *arena, Error *error) {
    const char *path = path_join(arena, path_folder(arena, script_path), ".luarc.json");
    const char *library = install_data(arena, "search_spaces/annotations");
    SCOPED(json_free) cJSON *settings = cJSON_CreateObject();
    json_set_string(settings, "runtime.version", "Lua 5.4");
    json_set_strings(settings, "workspace.library", &library, 1);
    char *text = cJSON_Print(settings);
    bool done = file_exists(path) || write_file(path, arena_format(arena, "%s\n", text), error);
    cJSON_free(text);
    return done;
}

typedef struct {
    Compiler *compiler;
    Device device;
    double latest_s;
} Reflector;

static cJSON *reflect(void *context, const Unit *unit, Error *error) {
    enum { LONG_SILENCE_S = 10 };
    Reflector *reflector = context;
    if (reflector->latest_s > LONG_SILENCE_S)
        fprintf(stderr, "tune: a compile took %s; the draft needs another\n", label_duration(reflector->latest_s).text);
    double started_s = clock_now_s();
    cJSON *reflection = compiler_reflect(reflector->compiler, unit, &reflector->device, error);
    reflector->latest_s = clock_now_s() - started_s;
    return reflection;
}

static const char *draft(const Arguments *arguments, const char *script_path, const char *task, Arena *arena,
                         Error *error) {
    Reflector reflector = {0};
    KernelDraft kernel = {.path = arguments_string(arguments, "--kernel", NULL),
                          .task = task,
                          .name = arguments_string(arguments, "--name", NULL),
                          .database = arguments_string(arguments, "--compile-commands", NULL),
                          .reflect = reflect,
                          .context = &reflector};
    kernel.folders = arguments_all(arguments, "--include", arena, &kernel.folder_count);
    kernel.options = arguments_all(arguments, "--option", arena, &kernel.option_count);
    for (size_t i = 0; i < kernel.folder_count; i++) {
        if (!file_is_folder(kernel.folders[i]))
            return error_null(error, STATUS_BAD_INPUT, "--include takes a folder, and %s is none", kernel.folders[i]);
        kernel.folders[i] = path_resolve(arena, kernel.folders[i]);
    }
    if (device_typical(arguments_string(arguments, "--arch", "sm_90"), &reflector.device, error))
        reflector.compiler =
            compiler_create((CompilerSettings){.jobs = 1, .timeout_s = INFINITY, .whole_logs = true}, error);
    const char *script = reflector.compiler ? draft_from_kernel(&kernel, script_path, arena, error) : NULL;
    compiler_free(reflector.compiler);
    return script;
}

static void print_todos(const char *script_path, const char *script, Arena *arena) {
    size_t count = 0;
    char **lines = text_split(arena, script, '\n', &count);
    for (size_t i = 0; i < count; i++)
        if (strstr(lines[i], "-- TODO"))
            printf("%s:%zu: %s\n", script_path, i + 1, strstr(lines[i], "-- TODO") + strlen("-- "));
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    const char *given = arguments->operands[0], *kernel = arguments_string(arguments, "--kernel", NULL);
    const char *stem = arena_slice(arena, given, strlen(given) - (text_ends_with(given, ".lua") ? strlen(".lua") : 0));
    const char *name = path_name(stem);
    if (!is_plain_name(name))
        return error_set(error, STATUS_BAD_INPUT,
                         "'%s' cannot name a task: use 1 to 100 characters, with no quote, backslash or leading dot",
                         name);
    const char *script_path = arena_format(arena, "%s.lua", stem), *kernel_path = arena_format(arena, "%s.cu", stem);
    if (file_exists(script_path))
        return error_set(error, STATUS_BAD_INPUT, "%s exists already; choose another name, or remove it", script_path);
    if (!kernel && file_exists(kernel_path))
        return error_set(error, STATUS_BAD_INPUT, "%s exists already; to draft a script for it, add --kernel %s",
                         kernel_path, kernel_path);
    const char *script = kernel ? draft(arguments, script_path, name, arena, error)
                                : starter("tuner/cli/starter/script.in", name, arena);
    if (!script || !write_file(script_path, script, error) ||
        (!kernel && !write_file(kernel_path, starter("tuner/cli/starter/kernel.in", name, arena), error)) ||
        !write_editor_settings(script_path, arena, error))
        return false;
    if (kernel)
        print_todos(script_path, script, arena);
    printf("\nNext:\n%s  tune check --space %s --compile 2\n  tune --space %s --gpu 0\n",
           kernel ? "  go through the lines marked TODO\n" : "", script_path, script_path);
    return true;
}

const Command command_init = {
    .name = "init",
    .summary = "Write a small working script and kernel, or draft a script for a kernel of yours.",
    .usage = "NAME [--kernel FILE.cu]",
    .options =
        (const Option[]){
            {"--kernel", "FILE.cu", "draft NAME.lua from this file's kernel called NAME, or else its first", false},
            {"--name", "KERNEL", "that kernel instead, with its template arguments if you like", false},
            {"--include", "DIR", "a folder of its headers", true},
            {"--option", "OPTION", "an option for its compiler, such as --option=-DNDEBUG", true},
            {"--compile-commands", "FILE", "take folders and options from this compile_commands.json", false},
            {"--arch", "ARCH", "the architecture to compile it for (default: sm_90)", false},
            {0},
        },
    .least_operands = 1,
    .most_operands = 1,
    .examples = "tune init saxpy\n"
                "tune init blur --kernel src/blur.cu\n"
                "tune init norm --kernel include/norm.cuh --name 'rms_norm<8, half>' --include third_party/include",
    .run = run,
};
