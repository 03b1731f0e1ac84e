/* --format c and --format cuda: one launcher with embedded cubins. The second is for programs on the CUDA runtime. */
#include <ctype.h>
#include <string.h>

#include "base/install.h"
#include "export/sources.h"
#include "export/spelling.h"

#define RUNTIME "tuner/runtime/"

/* A member's name: never a word of C or C++, a common macro, or a name that `taken` already has. */
static const char *member_name(Arena *arena, const char *name, DigestMap *taken) {
    static const char reserved[] =
        " alignas alignof and asm auto bitand bitor bool break case catch char class compl concept const constexpr "
        "continue decltype default delete do double else enum errno explicit export extern false float for friend goto "
        "if inline int linux long mutable namespace new noexcept not nullptr operator or private protected public "
        "register requires restrict return short signed sizeof static struct switch template this throw true try "
        "typedef typeid typename typeof union unix unsigned using virtual void volatile while xor NULL ";
    const char *word = spelling_word(arena, name);
    if (!isalpha((unsigned char)*word))
        word = arena_format(arena, "n%s", word);
    while (strstr(reserved, arena_format(arena, " %s ", word)) ||
           digest_map_get(taken, digest_add((Digest){0}, word), NULL))
        word = arena_format(arena, "%s_", word);
    digest_map_put(taken, digest_add((Digest){0}, word), 0);
    return word;
}

static void write_precisions(Package *package, Text *output) {
    Arena *arena = &package->set.arena;
    for (size_t i = 0; i < PRECISION_COUNT; i++)
        text_format(output, "    %s_%s%s\n", spelling_macro(arena, package->set.request->name),
                    spelling_macro(arena, precision_names[i]), i + 1 < PRECISION_COUNT ? "," : "");
}

static void write_shape_fields(Package *package, Text *output) {
    SCOPED(digest_map_free) DigestMap taken = {0};
    JSON_EACH (size, package->sizes)
        text_format(output, "    int64_t %s;\n", member_name(&package->set.arena, size->string, &taken));
    if (!package->sizes->child)
        text_add(output, "    int64_t unused;\n");
}

static void write_tensor_fields(Package *package, Text *output) {
    SCOPED(digest_map_free) DigestMap taken = {0};
    for (size_t i = 0; i < package->problem->tensor_count; i++) {
        const Tensor *tensor = &package->problem->tensors[i];
        text_format(output, "    %svoid *%s; /* %s %s */\n", tensor->role == ROLE_INPUT ? "const " : "",
                    member_name(&package->set.arena, tensor->name, &taken), element_names[tensor->type],
                    role_names[tensor->role]);
    }
}

/* Each table ends with a row of zeros, since C has no empty arrays. */
static void write_table(Package *package, TableKind kind, bool with_labels, Text *output) {
    const char *name = package->set.request->name;
    const Rows *rows = &package->tables.rows[kind];
    text_format(output, "static const int64_t %s_%s[][%zu] = {\n", name, launch_table_names[kind],
                launch_tables_width(kind));
    launch_tables_print(&package->tables, kind, "{}", output);
    text_add(output, "    {0},\n};\n");
    if (!with_labels)
        return;
    text_format(output, "static const char *const %s_%s_labels[] = {\n", name, launch_table_names[kind]);
    for (size_t i = 0; i < rows->count; i++)
        text_format(output, "    %s,\n", spelling_string(&package->set.arena, rows->labels[i]));
    text_add(output, "    NULL,\n};\n");
}

/* A file of the launcher, after those that it includes, with the export's name for its prefix. */
static void write_source(Package *package, const char *file, Text *output) {
    static const char include[] = "#include \"", prefix[] = "launcher_", macro_prefix[] = "LAUNCHER_";
    Arena *arena = &package->set.arena;
    const char *name = package->set.request->name, *text = install_embedded(arena_format(arena, "tuner/%s", file));
    const char *included = strstr(text, include);
    if (included)
        write_source(package, arena_slice(arena, included + strlen(include), strcspn(included + strlen(include), "\"")),
                     output);
    for (const char *at = text; *at;) {
        if (at == included) {
            at += strcspn(at, "\n") + 2;
        } else if (text_starts_with(at, prefix) || text_starts_with(at, macro_prefix)) {
            text_format(output, "%s_", *at == *prefix ? name : spelling_macro(arena, name));
            at += strlen(prefix);
        } else {
            text_add_bytes(output, at++, 1);
        }
    }
    text_add(output, "\n");
}

static void write_launcher(Package *package, Text *output) {
    write_source(package, "runtime/launching.h", output);
}

static void write_tables(Package *package, Text *output) {
    for (int kind = 0; kind < TABLE_COUNT; kind++)
        if (kind != TABLE_SHAPES)
            write_table(package, (TableKind)kind, kind <= TABLE_VARIANTS, output);
}

/* Words keep the image aligned, and are quicker to compile than bytes. Hosts of CUDA are little-endian. */
static void write_cubins(Package *package, Text *output) {
    enum { WORDS_A_LINE = 6 };
    const char *name = package->set.request->name;
    for (size_t i = 0; i < package->unit_count; i++) {
        const Binary *binary = package->units[i].binary;
        text_format(output, "static const uint64_t %s_cubin_%zu[] = {", name, i);
        for (size_t at = 0; at < binary->cubin_bytes; at += sizeof(uint64_t)) {
            uint64_t word = 0;
            size_t left = binary->cubin_bytes - at;
            memcpy(&word, binary->cubin + at, left < sizeof word ? left : sizeof word);
            text_format(output, "%s%#llx,", at / sizeof word % WORDS_A_LINE ? "" : "\n    ", (unsigned long long)word);
        }
        text_add(output, "\n};\n");
    }
    text_format(output, "static const void *const %s_cubins[] = {\n", name);
    for (size_t i = 0; i < package->unit_count; i++)
        text_format(output, "    %s_cubin_%zu,\n", name, i);
    text_add(output, "    NULL,\n};\n");
}

/* `context` names the file that defines `load`. */
static void fill_hole(Package *package, const char *hole, void *context, Text *output) {
    static const struct {
        const char *hole;
        void (*write)(Package *, Text *);
    } writers[] = {{"precisions", write_precisions},
                   {"shape_fields", write_shape_fields},
                   {"tensor_fields", write_tensor_fields},
                   {"launcher", write_launcher},
                   {"tables", write_tables},
                   {"cubins", write_cubins},
                   {"sources", sources_write}};
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        if (text_equal(hole, writers[i].hole)) {
            writers[i].write(package, output);
            return;
        }
    }
    if (text_equal(hole, "provenance")) {
        package_describe(package, " *", output);
        return;
    }
    const char *part = *(const char **)context;
    package_expand(package, arena_format(&package->set.arena, RUNTIME "%s.h.in", part), fill_hole, context, output);
}

static bool write_header(const ExportRequest *request, const char *load_file, Text *output, Error *error) {
    Package package;
    bool opened = package_open(&package, request, error);
    if (opened)
        package_expand(&package, RUNTIME "interface.h.in", fill_hole, (void *)&load_file, output);
    package_free(&package);
    return opened;
}

bool export_c(const ExportRequest *request, Text *output, Error *error) {
    return write_header(request, "context", output, error);
}

bool export_cuda(const ExportRequest *request, Text *output, Error *error) {
    return write_header(request, "runtime", output, error);
}
