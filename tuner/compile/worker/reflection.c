#include "compile/worker/reflection.h"

#include <string.h>

#include "compile/debug_info.h"
#include "compile/toolchain.h"
#include "compile/variables.h"

/* c++filt comes with nvcc's host compiler. The C++ library's demangler gives up on names as long as CuTe's. */
static const char *demangled(const char *name, bool with_parameters, Arena *arena) {
    SCOPED(text_free) Text output = {0};
    const char *program = text_starts_with(name, "_Z") ? toolchain_find_program("c++filt", arena) : NULL;
    const char *command[] = {program, "--no-recurse-limit", name, with_parameters ? NULL : "--no-params", NULL};
    return program && toolchain_run(command, "/", &output)
               ? arena_slice(arena, text_string(&output), strcspn(text_string(&output), "\n"))
               : name;
}

cJSON *reflection_list(const char *ptx, Arena *arena) {
    cJSON *reflection = cJSON_CreateObject(), *kernels = json_set(reflection, "kernels", cJSON_CreateArray());
    for (const char *at = ptx; (at = strstr(at, ".entry "));) {
        at += strlen(".entry ");
        if (at[strcspn(at, ";{")] != '{')
            continue;
        const char *lowered = arena_slice(arena, at, strcspn(at, "( \n")), *name = demangled(lowered, false, arena);
        cJSON *kernel = json_push(kernels, cJSON_CreateObject());
        json_set_string(kernel, "name", name);
        /* What tells overloads apart. */
        if (!strchr(name, '<'))
            json_set_string(kernel, "signature", demangled(lowered, true, arena));
    }
    return reflection;
}

static const char *code_of(const Kernel *kernel, const char *ptx, Arena *arena) {
    const char *heading = arena_format(arena, ".entry %s(", kernel->lowered_name), *start = strstr(ptx, heading);
    while (start && start[strcspn(start, ";{")] == ';')
        start = strstr(start + 1, heading);
    if (!start || !strchr(start, '{'))
        return "";
    const char *end = strchr(start, '{');
    for (int depth = 0; *end && (depth += (*end == '{') - (*end == '}'));)
        end++;
    return arena_slice(arena, start, (size_t)(end - start));
}

/* The name in a line such as ".const .align 4 .b8 table[40];", if the code may use it. */
static const char *used_name(const char *line, const char *code, Arena *arena) {
    const char *start = strrchr(line, ' ') + 1, *name = arena_slice(arena, start, strcspn(start, "[;"));
    bool is_used = strstr(code, "\tcall") != NULL;
    for (const char *at = code; !is_used && *name && (at = strstr(at + 1, name));)
        is_used = strchr(" [", at[-1]) && strchr(";]+", at[strlen(name)]);
    return is_used ? name : NULL;
}

cJSON *reflection_describe(const Kernel *kernel, const char *ptx, const char *debug_ptx, Arena *arena) {
    cJSON *reflection = cJSON_CreateObject(), *constants = json_set(reflection, "constants", cJSON_CreateArray());
    cJSON *described = json_push(json_set(reflection, "kernels", cJSON_CreateArray()), kernel_encode(kernel));
    const char *code = code_of(kernel, ptx, arena);
    cJSON *undefined = json_set(reflection, "undefined", cJSON_CreateArray());
    bool has_dynamic_shared = false, only_host_writes = !variables_are_written(ptx);
    for (char **line = text_split(arena, ptx, '\n', NULL); *line; line++) {
        has_dynamic_shared |= text_starts_with(*line, ".extern .shared ") && used_name(*line, code, arena);
        const char *foreign = text_starts_with(*line, ".extern .func ") ? strstr(*line, " _Z") : NULL;
        if (foreign)
            json_push(undefined, cJSON_CreateString(demangled(
                                     arena_slice(arena, foreign + 1, strcspn(foreign + 1, "(;")), false, arena)));
        bool is_constant = text_starts_with(*line, ".const ") || text_starts_with(*line, ".visible .const ");
        bool is_table =
            only_host_writes && (text_starts_with(*line, ".global ") || text_starts_with(*line, ".visible .global "));
        const char *name = (is_constant || is_table) && !strchr(*line, '=') ? used_name(*line, code, arena) : NULL;
        Member variable;
        /* Libraries have empty objects among the globals. */
        if (name && debug_info_read_variable(debug_ptx, name, arena, &variable) &&
            (is_constant || variable.element < ELEMENT_TYPE_COUNT))
            json_set_string(json_push(constants, member_encode(&variable)), "symbol", demangled(name, false, arena));
    }
    json_set_string(described, "ptx", code);
    json_set_bool(described, "has_dynamic_shared", has_dynamic_shared);
    return reflection;
}
