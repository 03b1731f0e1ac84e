#include "export/amalgam.h"

#include <ctype.h>
#include <string.h>

#include "compile/preamble.h"
#include "export/spelling.h"
#include "space/source.h"

typedef enum { FILE_UNSEEN, FILE_OPEN, FILE_DONE_FOR_GOOD } FileState;

typedef struct {
    Arena *arena;
    const Source *source;
    FileState *states;
    Text body;
    cJSON *macros, *system_headers; /* sets, as the keys of objects */
    int open_conditionals, open_parentheses;
    bool in_kernel_head; /* between __global__ and its body */
} Inliner;

static void inline_file(Inliner *inliner, size_t index);

static const char *skip_blanks(const char *at) {
    return at + strspn(at, " \t");
}

static bool is_token(const char *at, const char *token) {
    return text_starts_with(at, token) && source_skip_token(at) == at + strlen(token);
}

static void note_macro(Inliner *inliner, const char *at) {
    if (isalpha((unsigned char)*at) || *at == '_')
        json_set_bool(inliner->macros, arena_slice(inliner->arena, at, (size_t)(source_skip_token(at) - at)), true);
}

/* The loader wrote every include of one of the source's own files as <its name>. */
static const char *inline_include(Inliner *inliner, const char *open) {
    size_t length = strcspn(open + 1, "\">\n"), index = 0;
    const char *name = arena_slice(inliner->arena, open + 1, length);
    while (index < inliner->source->file_count && !text_equal(inliner->source->files[index].name, name))
        index++;
    if (index < inliner->source->file_count)
        inline_file(inliner, index);
    else
        json_set_bool(inliner->system_headers, name, true);
    return open + 1 + length + (open[1 + length] == '"' || open[1 + length] == '>');
}

/* NVRTC expands macros in "#pragma unroll" and nvcc does not, so the count becomes the argument of a macro. */
static const char *expand_unroll(Inliner *inliner, const char *at) {
    text_add(&inliner->body, "TUNEFORK_UNROLL(");
    for (const char *next = NULL; *at && *at != '\n'; at = next) {
        next = text_starts_with(at, "\\\n") ? at + 2 : source_skip_token(at);
        if (!text_starts_with(at, "//"))
            text_add_bytes(&inliner->body, at, (size_t)(next - at));
    }
    text_add(&inliner->body, ")");
    return at;
}

/* Returns what follows the directive at `hash` if it has been dealt with, or NULL if it is to be copied. */
static const char *take_directive(Inliner *inliner, const char *hash) {
    const char *word = skip_blanks(hash + 1), *rest = *word ? skip_blanks(source_skip_token(word)) : word;
    if (is_token(word, "include") && (*rest == '<' || *rest == '"'))
        return inline_include(inliner, rest);
    if (is_token(word, "pragma") && is_token(rest, "once"))
        return source_skip_token(rest);
    if (is_token(word, "pragma") && is_token(rest, "unroll") && rest[strlen("unroll")] != '\n')
        return expand_unroll(inliner, skip_blanks(source_skip_token(rest)));
    if (is_token(word, "define") || is_token(word, "undef"))
        note_macro(inliner, rest);
    inliner->open_conditionals += text_starts_with(word, "if") - is_token(word, "endif");
    return NULL;
}

/* A kernel's body is skipped on other architectures, where its instructions may not exist. */
static void follow_kernel_head(Inliner *inliner, const char *token) {
    inliner->in_kernel_head |= is_token(token, "__global__");
    if (!inliner->in_kernel_head)
        return;
    inliner->open_parentheses += (*token == '(') - (*token == ')');
    if (inliner->open_parentheses || (*token != '{' && *token != ';'))
        return;
    inliner->in_kernel_head = false;
    if (*token == '{')
        text_add(&inliner->body, " if (!tunefork_is_target) return;");
}

static void inline_text(Inliner *inliner, const char *at) {
    bool in_directive = false;
    for (const char *previous = "", *next = NULL; *at; at = next) {
        next = *at == '#' && !in_directive ? take_directive(inliner, at) : NULL;
        if (next)
            continue;
        next = source_skip_token(at);
        in_directive = *at == '#' || (in_directive && (*at != '\n' || *previous == '\\'));
        /* A name with C linkage would be the same in every namespace. */
        if (is_token(at, "\"C\"") && is_token(previous, "extern"))
            text_add(&inliner->body, "\"C++\"");
        else
            text_add_bytes(&inliner->body, at, (size_t)(next - at));
        if (!in_directive)
            follow_kernel_head(inliner, at);
        previous = isspace((unsigned char)*at) && *at != '\n' ? previous : at;
    }
}

static bool is_included_once(const char *at) {
    for (; *at; at = source_skip_token(at))
        if (*at == '#' && is_token(skip_blanks(at + 1), "pragma") &&
            is_token(skip_blanks(skip_blanks(at + 1) + strlen("pragma")), "once"))
            return true;
    return false;
}

static void inline_file(Inliner *inliner, size_t index) {
    const SourceFile *file = &inliner->source->files[index];
    if (inliner->states[index] != FILE_UNSEEN)
        return;
    bool once = is_included_once(file->text), needs_guard = once && inliner->open_conditionals > 0;
    const char *guard = arena_format(inliner->arena, "TUNEFORK_INCLUDED_%zu", index);
    /* After a conditional include, only the preprocessor knows whether the file is in. */
    needs_guard |= json_get(inliner->macros, guard) != NULL;
    text_format(&inliner->body, "// %s\n", spelling_comment(inliner->arena, file->name));
    if (needs_guard) {
        note_macro(inliner, guard);
        text_format(&inliner->body, "#ifndef %s\n#define %s\n", guard, guard);
    }
    inliner->states[index] = FILE_OPEN;
    inline_text(inliner, file->text);
    inliner->states[index] = once && !inliner->open_conditionals ? FILE_DONE_FOR_GOOD : FILE_UNSEEN;
    text_add(&inliner->body, needs_guard ? "\n#endif\n" : "\n");
}

/* -D options become macros. The others hold for a whole run of nvcc, so they are left to the includer. */
static void write_macros(Inliner *inliner, const Unit *unit, cJSON *options) {
    preamble_write(unit, &inliner->body);
    for (size_t i = 0; i < unit->define_count; i++)
        note_macro(inliner, unit->defines[i]);
    for (size_t i = 0; i < unit->option_count; i++) {
        const char *option = unit->options[i];
        if (!text_starts_with(option, "-D") || !option[2]) {
            json_set_bool(options, option, true);
            continue;
        }
        const char *define = strchr(option, '=') ? option + 2 : arena_format(inliner->arena, "%s=1", option + 2);
        preamble_write(&(Unit){.defines = &define, .define_count = 1}, &inliner->body);
        note_macro(inliner, define);
    }
}

static void write_accessors(const char *function, const char **names, size_t count, Text *output) {
    for (size_t i = 0; i < count; i++)
        text_format(output, "inline const void *tunefork_%s_%zu() { return (const void *)&%s; }\n", function, i,
                    names[i]);
}

static void write_unit(Package *package, size_t number, cJSON *system_headers, cJSON *options, Text *output) {
    const Unit *unit = package->units[number].unit;
    int arch = (int)package->units[number].device->arch;
    Inliner inliner = {.arena = &package->catalogue.arena,
                       .source = &unit->source,
                       .macros = cJSON_CreateObject(),
                       .system_headers = system_headers};
    inliner.states = arena_new(inliner.arena, unit->source.file_count, sizeof *inliner.states);
    write_macros(&inliner, unit, options);
    inline_file(&inliner, 0);
    text_format(output, "\nnamespace unit_%zu {\n#if __CUDA_ARCH__ + 0 == %d0", number, arch);
    if (text_ends_with(device_target(package->units[number].device).text, "a"))
        text_format(output, " && defined(__CUDA_ARCH_FEAT_SM%d_ALL)", arch);
    text_add(output, "\nconstexpr bool tunefork_is_target = true;\n#else\nconstexpr bool tunefork_is_target = false;\n"
                     "#endif\n__device__ int tunefork_is_built = tunefork_is_target;\n");
    for (const cJSON *macro = inliner.macros->child; macro; macro = macro->next)
        text_format(output, "#pragma push_macro(\"%s\")\n#undef %s\n", macro->string, macro->string);
    text_add(output, inliner.body.data);
    write_accessors("kernel", unit->kernels, unit->kernel_count, output);
    write_accessors("constant", unit->symbols, unit->symbol_count, output);
    for (const cJSON *macro = inliner.macros->child; macro; macro = macro->next)
        text_format(output, "#undef %s\n#pragma pop_macro(\"%s\")\n", macro->string, macro->string);
    text_add(output, "}\n");
    cJSON_Delete(inliner.macros);
    text_free(&inliner.body);
}

static void write_lookups(const Program *program, Text *output) {
    for (int is_flag = 0; is_flag < 2; is_flag++) {
        text_format(output, "\ninline const void *%s(int row) {\n    switch (row) {\n",
                    is_flag ? "built_flag" : "symbol");
        for (size_t i = 0; i < program->tables[TABLE_SYMBOLS].count; i++) {
            const int64_t *symbol = program_row(program, TABLE_SYMBOLS, i);
            text_format(output, "    case %zu: return %sunit_%d::", i, is_flag ? "&" : "", (int)symbol[SYMBOL_UNIT]);
            if (is_flag)
                text_add(output, "tunefork_is_built;\n");
            else
                text_format(output, "tunefork_%s_%d();\n", symbol[SYMBOL_IS_CONSTANT] ? "constant" : "kernel",
                            (int)symbol[SYMBOL_POSITION]);
        }
        text_add(output, "    default: return nullptr;\n    }\n}\n");
    }
}

static void write_options(Package *package, const cJSON *options, Text *output) {
    Arena *arena = &package->catalogue.arena;
    Text list = {0};
    for (const cJSON *option = options->child; option; option = option->next)
        text_format(&list, "%s%s", list.length ? " " : "", option->string);
    text_format(output, "/* Options that some of the kernels were timed with. */\n#define %s_NVCC_OPTIONS %s\n",
                spelling_macro(arena, package->catalogue.request->name), spelling_string(arena, text_string(&list)));
    if (list.length)
        warn_user("some kernels were timed with %s, which a header cannot set; pass that to nvcc, or use --format c",
                  list.data);
    text_free(&list);
}

void amalgam_write(Package *package, Text *output) {
    cJSON *system_headers = cJSON_CreateObject(), *options = cJSON_CreateObject();
    Text units = {0};
    for (size_t i = 0; i < package->unit_count; i++)
        write_unit(package, i, system_headers, options, &units);
    write_options(package, options, output);
    /* These may have stood under a condition, and cannot stand inside a namespace. */
    for (const cJSON *header = system_headers->child; header; header = header->next)
        text_format(output, "#if __has_include(<%s>)\n#include <%s>\n#endif\n", header->string, header->string);
    text_add(output, "\n#define TUNEFORK_PRAGMA(...) _Pragma(#__VA_ARGS__)\n"
                     "#define TUNEFORK_UNROLL(...) TUNEFORK_PRAGMA(unroll __VA_ARGS__)\n");
    text_format(output,
                "\n/* A configuration leaves parts of its source unused or unreachable. */\n"
                "#pragma nv_diagnostic push\n#pragma nv_diag_suppress 111, 128, 177, 550\n#pragma GCC diagnostic push\n"
                "#pragma GCC diagnostic ignored \"-Wunused-function\"\n"
                "#pragma GCC diagnostic ignored \"-Wunused-variable\"\n"
                "namespace {\nnamespace %s_kernels {\n%s",
                package->catalogue.request->name, text_string(&units));
    write_lookups(&package->program, output);
    text_add(output, "}\n}\n#pragma GCC diagnostic pop\n#pragma nv_diagnostic pop\n\n");
    text_free(&units);
    cJSON_Delete(system_headers);
    cJSON_Delete(options);
}
