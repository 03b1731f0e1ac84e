#include "gpu/support_plan.h"

#include "base/install.h"

const char *const support_kernel_names[SUPPORT_KERNEL_COUNT] = {
    "tunefork_generate",    "tunefork_twist",          "tunefork_paint",       "tunefork_paint_shared",
    "tunefork_paint_bands", "tunefork_find_scratches", "tunefork_checksum",    "tunefork_summarise",
    "tunefork_deviate",     "tunefork_find_steps",     "tunefork_compare_any", "tunefork_compare_f32",
    "tunefork_peek",        "tunefork_flush",          "tunefork_open_sample", "tunefork_close_sample",
};

static const char *const parts[] = {"support_compare_any.cuh", "support_compare_f32.cuh", "support_twist.cuh",
                                    "support_summarise.cuh",   "support_memory.cuh",      "support_draw.cuh"};

static SourceFile embedded(Arena *arena, const char *name) {
    return (SourceFile){name, install_embedded(arena_format(arena, "tuner/gpu/%s", name))};
}

static Unit unit_of(Arena *arena, const char *const *names, size_t count) {
    static const char *const headers[] = {"support.cuh", "support_elements.cuh", "support_compare.cuh"};
    SourceFile *files = arena_new(arena, 1 + count + COUNT_OF(headers), sizeof *files), *next = files;
    *next++ = (SourceFile){"support.cu", ""};
    for (size_t i = 0; i < count; i++) {
        files[0].text = arena_format(arena, "%s#include <%s>\n", files[0].text, names[i]);
        *next++ = embedded(arena, names[i]);
    }
    for (size_t i = 0; i < COUNT_OF(headers); i++)
        *next++ = embedded(arena, headers[i]);
    Unit unit = {.source = {.name = files[0].name, .files = files, .file_count = (size_t)(next - files)}};
    for (size_t i = 0; i < unit.source.file_count; i++)
        unit.source.digest = digest_add(unit.source.digest, files[i].text);
    return unit;
}

Plan support_plan(Arena *arena, size_t jobs) {
    size_t count = jobs > COUNT_OF(parts) ? COUNT_OF(parts) : 1;
    Unit *units = arena_new(arena, count, sizeof *units);
    for (size_t i = 0; i < count; i++)
        units[i] = unit_of(arena, parts + i, COUNT_OF(parts) / count);
    return (Plan){.label = "", .units = units, .unit_count = count};
}
