#include "gpu/support_plan.h"

#include "base/install.h"

const char *const support_kernel_names[SUPPORT_KERNEL_COUNT] = {
    "tunefork_generate",    "tunefork_twist",          "tunefork_paint",    "tunefork_paint_shared",
    "tunefork_paint_bands", "tunefork_find_scratches", "tunefork_checksum", "tunefork_summarise",
    "tunefork_deviate",     "tunefork_compare",        "tunefork_peek",     "tunefork_flush",
    "tunefork_open_sample", "tunefork_close_sample",
};

Plan support_plan(Arena *arena) {
    static const char *const names[] = {"support.cu", "support.cuh", "support_elements.cuh", "support_draw.cuh",
                                        "support_compare.cuh"};
    SourceFile *files = arena_new(arena, COUNT_OF(names), sizeof *files);
    Unit *unit = arena_new(arena, 1, sizeof *unit);
    unit->source = (Source){.name = names[0], .files = files, .file_count = COUNT_OF(names)};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        files[i] = (SourceFile){names[i], install_embedded(arena_format(arena, "tuner/gpu/%s", names[i]))};
        unit->source.digest = digest_add(unit->source.digest, files[i].text);
    }
    return (Plan){.label = "", .units = unit, .unit_count = 1};
}
