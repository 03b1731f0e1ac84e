/* tune import: writes the script that --space makes of a T1 file or a model, for a person to keep and edit. */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/output.h"
#include "cli/command.h"
#include "script/draft.h"
#include "script/model_import.h"
#include "script/space.h"

/* Of a model's files, round their stem. Only the first two are always there. */
static const char *const AFFIXES[][2] = {
    {"", ".lua"}, {"", ".graph.json"}, {"", ".values.safetensors"}, {"torch_models/", ".py"}};

static bool may_replace(const char *path, const Text *content, const char *model, bool force, Error *error) {
    if (file_is_same(path, model))
        return error_set(error, STATUS_BAD_INPUT, "%s would be written over the model; choose another name", path);
    SCOPED(text_free) Text old = {0};
    bool allowed = force || !file_exists(path) ||
                   (file_read(path, content->length, &old, &(Error){0}) && old.length == content->length &&
                    !memcmp(old.data, content->data, old.length));
    return allowed || error_set(error, STATUS_BAD_INPUT,
                                "%s exists and differs; choose another name, or replace it with --force", path);
}

/* None is written unless all may be. */
static bool import_model(const char *from, const char *to, bool force, Arena *arena, Error *error) {
    if (!text_ends_with(path_name(to), ".lua") || text_equal(path_name(to), ".lua"))
        return error_set(error, STATUS_BAD_INPUT, "a model becomes a script and files beside it: give -o FILE.lua");
    const char *stem = model_import_stem(arena, to), *folder = model_import(from, stem, NULL, arena, error);
    const char *paths[COUNT_OF(AFFIXES)] = {0};
    Text contents[COUNT_OF(AFFIXES)] = {0};
    bool done = folder != NULL;
    for (size_t i = 0; i < COUNT_OF(AFFIXES) && done; i++) {
        const char *name = arena_format(arena, "%s%s%s", AFFIXES[i][0], stem, AFFIXES[i][1]);
        const char *made = path_join(arena, folder, name);
        paths[i] = file_exists(made) ? path_join(arena, path_folder(arena, to), name) : NULL;
        done = !paths[i] || (file_read(made, MEGABYTES(4096), &contents[i], error) &&
                             may_replace(paths[i], &contents[i], from, force, error));
    }
    for (size_t i = 0; i < COUNT_OF(AFFIXES); i++) {
        done = done && (!paths[i] || file_replace(paths[i], contents[i].data, contents[i].length, FILE_DURABLE, error));
        if (done && paths[i])
            printf("wrote %s\n", paths[i]);
        text_free(&contents[i]);
    }
    file_remove_folder(folder);
    return done;
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    const char *from = arguments->operands[0], *to = arguments_string(arguments, "-o", "-");
    if (model_import_takes(from))
        return import_model(from, to, arguments_flag(arguments, "--force"), arena, error);
    if (draft_is_t1(to))
        return error_set(error, STATUS_BAD_INPUT, "-o %s: the result is a Lua script, so name it .lua", to);
    const char *text = draft_from_t1(from, to, arena, error);
    if (!text || !output_write(to, text, strlen(text), arguments_flag(arguments, "--force"), error))
        return false;
    Space *space = space_load_text(to, text, error);
    if (!space)
        return error_wrap(error, "the script was written, but needs mending");
    if (space->cannot_run)
        warn_user("the script can be counted but cannot run: %s", space->cannot_run);
    space_free(space);
    return true;
}

const Command command_import = {
    .name = "import",
    .summary = "Turn a PyTorch model, or a T1 file as Kernel Tuner and KTT read them, into a script.",
    .usage = "MODEL.py|MODEL.pt2|T1.json [-o FILE.lua]",
    .options =
        (const Option[]){
            {"-o", "FILE.lua", "the script to write (default for T1: standard output)", false},
            {"--force", NULL, "replace FILE.lua and a model's other files if they are there", false},
            {0},
        },
    .least_operands = 1,
    .most_operands = 1,
    .examples = "tune import model.py -o model.lua\n"
                "tune import convolution.json -o convolution.lua",
    .run = run,
};
