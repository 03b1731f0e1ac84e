#include "export/sources.h"

#include <string.h>

#include "export/spelling.h"

static void write_lines(Arena *arena, const char *text, Text *output) {
    for (char *rest = arena_string(arena, text), *line; (line = strsep(&rest, "\n"));)
        text_format(output, "%s\n", spelling_line_comment(arena, line));
}

static void write_command(Package *package, size_t number, Text *output) {
    const Unit *unit = package->units[number].unit;
    SCOPED(text_free) Text command = {0};
    text_format(&command, "Cubin %zu is %s for %s", number, unit->source.name,
                device_target(package->units[number].device).text);
    for (size_t i = 0; i < unit->define_count; i++)
        text_format(&command, " -D%s", unit->defines[i]);
    for (size_t i = 0; i < unit->option_count; i++)
        text_format(&command, " %s", unit->options[i]);
    write_lines(&package->set.arena, command.data, output);
}

void sources_write(Package *package, Text *output) {
    Arena *arena = &package->set.arena;
    SCOPED(digest_map_free) DigestMap written = {0};
    for (size_t i = 0; i < package->unit_count; i++)
        write_command(package, i, output);
    for (size_t i = 0; i < package->unit_count; i++) {
        const Source *source = &package->units[i].unit->source;
        for (const SourceFile *file = source->files; file < source->files + source->file_count; file++) {
            Digest key = digest_add(digest_add((Digest){0}, file->name), file->text);
            if (!digest_map_enrol(&written, key, &(size_t){0}))
                continue;
            write_lines(arena, arena_format(arena, "\n==== %s ====\n%s", file->name, file->text), output);
        }
    }
}
