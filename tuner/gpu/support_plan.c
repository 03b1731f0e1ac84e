#include "gpu/support_plan.h"

#include "base/install.h"

const char *const support_kernel_names[SUPPORT_KERNEL_COUNT] = {
    "tunefork_generate", "tunefork_paint", "tunefork_find_scratches", "tunefork_checksum",    "tunefork_summarise",
    "tunefork_compare",  "tunefork_peek",  "tunefork_flush",          "tunefork_open_sample", "tunefork_close_sample",
};

Plan support_plan(Arena *arena) {
    enum { FILE_COUNT = 2 };
    SourceFile *files = arena_new(arena, FILE_COUNT, sizeof *files);
    files[0] = (SourceFile){"support.cu", install_embedded("tuner/gpu/support.cu")};
    files[1] = (SourceFile){"support.cuh", install_embedded("tuner/gpu/support.cuh")};
    Unit *unit = arena_new(arena, 1, sizeof *unit);
    unit->source = (Source){.name = files[0].name,
                            .digest = digest_add(digest_add((Digest){0}, files[0].text), files[1].text),
                            .files = files,
                            .file_count = FILE_COUNT};
    return (Plan){.label = "", .units = unit, .unit_count = 1};
}
