#include "compile/listing.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "compile/stand_ins.h"

/* Each failed trial keeps this much of its log in the journal. */
enum { KEPT_BYTES = 700 };

/* The number that stands just before `words`, between `start` and `end`; 0 when there is none. */
static int64_t number_before(const char *start, const char *end, const char *words) {
    const char *found = memmem(start, (size_t)(end - start), words, strlen(words));
    if (!found)
        return 0;
    const char *digits = found;
    while (digits > start && found - digits < 12 && isdigit((unsigned char)digits[-1]))
        digits--;
    return digits < found ? strtoll(digits, NULL, 10) : 0;
}

void listing_read_resources(const char *log, Kernel *kernel) {
    SCOPED(text_free) Text heading = {0};
    text_format(&heading, "Compiling entry function '%s'", kernel->lowered_name);
    const char *start = strstr(log, heading.data);
    /* The linker's report counts what the kernel calls, too. */
    SCOPED(text_free) Text linked = {0};
    text_format(&linked, "Function properties for '%s'", kernel->lowered_name);
    const char *final = strstr(log, linked.data), *line = final ? strchrnul(final, '\n') : NULL;
    if (start) {
        const char *end = strstr(start + heading.length, "Compiling entry function");
        end = end ? end : start + strlen(start);
        kernel->registers = number_before(start, end, " registers");
        kernel->spill_bytes = number_before(start, end, " bytes spill stores");
        kernel->stack_bytes = number_before(start, end, " bytes stack frame");
        kernel->static_shared_bytes = number_before(start, end, " bytes smem");
    }
    if (line && *line) {
        const char *end = strchrnul(line + 1, '\n');
        kernel->registers = number_before(line, end, " registers");
        kernel->stack_bytes = number_before(line, end, " stack");
    }
}

/* From a declaration such as ".param .u64 .ptr name" or ".param .align 64 .b8 name[128]". */
static KernelParameter read_parameter(const char *declaration) {
    KernelParameter parameter = {.kind = PASSED_OPAQUE};
    for (const char *at = declaration; !parameter.bytes && (at = strchr(at, '.')); at++) {
        if (at[1] && strchr("usfb", at[1]) && isdigit((unsigned char)at[2])) {
            parameter.kind = at[1] == 'f' ? PASSED_FLOAT : at[1] == 'b' ? PASSED_OPAQUE : PASSED_INTEGER;
            parameter.bytes = strtol(at + 2, NULL, 10) % 1024 / 8;
        }
    }
    const char *bracket = strchr(declaration, '[');
    if (bracket)
        parameter = (KernelParameter){.kind = PASSED_OPAQUE,
                                      .bytes = parameter.bytes * (strtol(bracket + 1, NULL, 10) % INT32_MAX)};
    return parameter;
}

/* Of a directive such as ".maxntid 128, 1, 1". */
static void read_extent(const char *directives, const char *name, int64_t extent[3]) {
    const char *found = strstr(directives, name);
    char *next = found ? (char *)found + strlen(name) : NULL;
    for (size_t i = 0; i < 3 && next; i++) {
        extent[i] = i && *next != ',' ? 1 : strtol(next + (i > 0), &next, 10);
        extent[i] = extent[i] < 1 || extent[i] > UINT16_MAX ? 1 : extent[i];
    }
}

/* Past the parameters of its definition, which a declaration may come before. */
static const char *find_entry(const char *ptx, const char *heading, const char **start) {
    for (*start = ptx; (*start = strstr(*start, heading));) {
        const char *end = strchr(*start += strlen(heading), ')');
        if (!end || end[strcspn(end, ";{")] != ';')
            return end;
    }
    return NULL;
}

bool listing_read_parameters(const char *ptx, Arena *arena, Kernel *kernel) {
    const char *start = NULL, *end = find_entry(ptx, arena_format(arena, ".entry %s(", kernel->lowered_name), &start);
    if (!end)
        return false;
    const char *directives = arena_slice(arena, end, strcspn(end, "{"));
    int64_t bounds[3] = {0};
    read_extent(directives, ".maxntid", bounds);
    kernel->most_threads = bounds[0] * bounds[1] * bounds[2];
    if (!strstr(directives, ".blocksareclusters")) {
        read_extent(directives, ".reqntid", kernel->block);
        read_extent(directives, ".reqnctapercluster", kernel->cluster);
    }
    size_t count = 0;
    char **declarations = text_split(arena, arena_slice(arena, start, (size_t)(end - start)), ',', &count);
    kernel->parameter_count = *declarations[0] ? count : 0;
    kernel->parameters = arena_new(arena, count, sizeof *kernel->parameters);
    for (size_t i = 0; i < kernel->parameter_count; i++)
        kernel->parameters[i] = read_parameter(declarations[i]);
    return true;
}

static char *finish_excerpt(Text *excerpt, Arena *arena) {
    char *kept = excerpt->length > KEPT_BYTES ? arena_format(arena, "%.*s...", KEPT_BYTES, excerpt->data)
                                              : arena_string(arena, text_string(excerpt));
    text_free(excerpt);
    return kept;
}

/* The toolkit's headers define the limits of integers again, in other words. */
static bool redefines_stand_in(const char *line, Arena *arena) {
    const char *file = strrchr(line, ' ');
    return strstr(line, "#47-D") && file && stand_ins_have(arena_slice(arena, file + 1, strcspn(file + 1, ")")));
}

char *listing_warnings(const char *log, Arena *arena) {
    Text excerpt = {0};
    for (char **line = text_split(arena, log, '\n', NULL); *line; line++)
        if ((strstr(*line, "warning") || strstr(*line, "Performance Loss")) && !text_starts_with(*line, "Remark:") &&
            !redefines_stand_in(*line, arena))
            text_format(&excerpt, "%s%s", excerpt.length ? "\n" : "", *line);
    return finish_excerpt(&excerpt, arena);
}

bool listing_lacks_file(const char *log) {
    return strstr(log, "open source file") || strstr(log, "No such file");
}

bool listing_shows_host_code(const char *log) {
    return listing_lacks_file(log) || strstr(log, "host function") || strstr(log, "host variable") ||
           strstr(log, "__host__ function");
}

const char *listing_undefined_symbol(const char *ptx, Arena *arena) {
    static const char *const provided[] = {"vprintf", "malloc", "free", "__assertfail", "__cuda_syscall"};
    for (const char *at = ptx; (at = strstr(at + 1, "\n.extern "));) {
        /* A function's name ends its line, and a variable's its declaration. */
        const char *end = at + 1 + strcspn(at + 1, ";\n"), *name = end;
        while (name[-1] != ' ')
            name--;
        char *symbol = arena_slice(arena, name, strcspn(name, "([;\n"));
        bool is_provided =
            text_starts_with(at, "\n.extern .shared") || text_starts_with(symbol, "_Z18tunefork_signature");
        for (size_t i = 0; i < COUNT_OF(provided); i++)
            is_provided |= text_starts_with(symbol, provided[i]);
        if (!is_provided)
            return symbol;
    }
    return NULL;
}

char *listing_errors(const char *log, Arena *arena) {
    Text excerpt = {0};
    size_t count = 0, first = 0;
    char **lines = text_split(arena, log, '\n', &count);
    while (first < count && !strstr(lines[first], "error") && !strstr(lines[first], "fatal"))
        first++;
    for (size_t i = first < count ? first : 0; i < count; i++)
        if (*lines[i] && !text_equal(lines[i], "^") && !text_starts_with(lines[i], "ptxas info"))
            text_format(&excerpt, "%s%s", excerpt.length ? "\n" : "", lines[i]);
    return finish_excerpt(&excerpt, arena);
}
