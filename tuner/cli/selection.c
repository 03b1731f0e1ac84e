#include "cli/selection.h"

static bool read_precisions(Selection *selection, const Arguments *arguments, Arena *arena, Error *error) {
    size_t count = 0, word_count = 0;
    const char **lists = arguments_all(arguments, "--precision", arena, &count);
    selection->precisions_given = count > 0;
    selection->precisions[PRECISION_FP32] = count == 0;
    for (size_t i = 0; i < count; i++) {
        char **words = text_split(arena, lists[i], ',', &word_count);
        for (size_t j = 0; j < word_count; j++) {
            int found = text_find(words[j], precision_names, PRECISION_COUNT);
            if (found < 0 && !text_equal(words[j], "all"))
                return error_set(error, STATUS_BAD_INPUT, "--precision takes fp32, tf32, fp16 or all, not '%s'",
                                 words[j]);
            for (int precision = 0; precision < PRECISION_COUNT; precision++)
                selection->precisions[precision] |= found < 0 || found == precision;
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
        const Shape *first = selection->shapes;
        while (!text_equal(first->sizes, shape->sizes))
            first++;
        selection->shape_count += first == shape;
    }
    return true;
}

bool selection_read(Selection *selection, const Arguments *arguments, Arena *arena, Error *error) {
    *selection = (Selection){0};
    const char *name = arguments_required(arguments, "--space", error);
    if (!name || !read_precisions(selection, arguments, arena, error))
        return false;
    selection->space = space_load(name, error);
    size_t family_count = 0, setting_count = 0;
    const char **families = arguments_all(arguments, "--family", arena, &family_count);
    const char **settings = arguments_all(arguments, "--set", arena, &setting_count);
    if (!selection->space || !space_select_families(selection->space, families, family_count, error))
        return false;
    for (size_t i = 0; i < setting_count; i++)
        if (!space_set_values(selection->space, settings[i], error))
            return error_wrap(error, "--set");
    return read_shapes(selection, arguments, arena, error);
}

void selection_release(Selection *selection) {
    space_free(selection->space);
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
