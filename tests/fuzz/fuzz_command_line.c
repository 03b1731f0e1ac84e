/* A command line, a word a line: options, times, --gpu, --shape and --set. No command is run. */
#include "cli/selection.h"
#include "support.h"

static bool apply_to_space(const Arguments *arguments, Arena *arena, Error *error) {
    size_t shape_count = 0, setting_count = 0;
    const char **shapes = arguments_all(arguments, "--shape", arena, &shape_count),
               **settings = arguments_all(arguments, "--set", arena, &setting_count);
    Space *space = shape_count || setting_count ? fuzz_sample_space() : NULL;
    Shape shape;
    bool applied = true;
    for (size_t i = 0; applied && i < setting_count; i++)
        applied = space_set_values(space, settings[i], error);
    for (size_t i = 0; applied && i < shape_count; i++)
        applied = space_shape(space, shapes[i], &shape, error);
    if (space && applied)
        fuzz_use_space(space, arena, error);
    else
        space_free(space);
    return applied;
}

void fuzz_one(const char *input, size_t length, Arena *arena) {
    (void)length;
    size_t count = 0;
    char **words = text_split(arena, input, '\n', &count);
    for (const Command *const *command = commands; *command; command++) {
        Error error;
        Arguments arguments;
        WorkerSettings workers;
        double time_s = 1;
        if (text_equal((*command)->name, words[0]) &&
            !(arguments_parse(&arguments, *command, (int)count - 1, words + 1, arena, &error) &&
              selection_read_workers(&arguments, &workers, arena, &error) &&
              arguments_seconds(&arguments, "--time", &time_s, &error) && apply_to_space(&arguments, arena, &error)))
            fuzz_check_refusal(&error);
        REQUIRE(time_s > 0);
    }
}
