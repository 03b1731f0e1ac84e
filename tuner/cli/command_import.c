/* tune import: writes the script that --space makes of a T1 file, for a person to keep and edit. */
#include <string.h>

#include "base/output.h"
#include "cli/command.h"
#include "script/draft.h"
#include "script/space.h"

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    const char *from = arguments->operands[0], *to = arguments_string(arguments, "-o", "-");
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
    .summary = "Turn a T1 file, as Kernel Tuner and KTT read them, into a script.",
    .usage = "T1.json [-o FILE.lua]",
    .options =
        (const Option[]){
            {"-o", "FILE.lua", "the script to write (default: standard output)", false},
            {"--force", NULL, "replace FILE.lua if it is there", false},
            {0},
        },
    .least_operands = 1,
    .most_operands = 1,
    .examples = "tune import convolution.json -o convolution.lua",
    .run = run,
};
