#include "compile/listing.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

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
    Text heading = {0};
    text_format(&heading, "Compiling entry function '%s'", kernel->lowered_name);
    const char *start = strstr(log, heading.data);
    if (start) {
        const char *end = strstr(start + heading.length, "Compiling entry function");
        end = end ? end : start + strlen(start);
        kernel->registers = number_before(start, end, " registers");
        kernel->spill_bytes = number_before(start, end, " bytes spill stores");
        kernel->stack_bytes = number_before(start, end, " bytes stack frame");
        kernel->static_shared_bytes = number_before(start, end, " bytes smem");
    }
    text_free(&heading);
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

bool listing_read_parameters(const char *ptx, Arena *arena, Kernel *kernel) {
    const char *heading = arena_format(arena, ".entry %s(", kernel->lowered_name);
    const char *start = strstr(ptx, heading), *end = start ? strchr(start + strlen(heading), ')') : NULL;
    if (!end)
        return false;
    start += strlen(heading);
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

char *listing_warnings(const char *log, Arena *arena) {
    Text excerpt = {0};
    size_t count = 0;
    char **lines = text_split(arena, log, '\n', &count);
    for (size_t i = 0; i < count; i++)
        if ((strstr(lines[i], "warning") || strstr(lines[i], "Performance Loss")) &&
            !text_starts_with(lines[i], "Remark:"))
            text_format(&excerpt, "%s%s", excerpt.length ? "\n" : "", lines[i]);
    return finish_excerpt(&excerpt, arena);
}

bool listing_lacks_file(const char *log) {
    return strstr(log, "open source file") != NULL;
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
