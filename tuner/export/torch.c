/* --format torch: a Python module with the package's tables and cubins, the compiled launcher, a custom op, and the
 * script's model. */
#include <zlib.h>

#include "base/file.h"
#include "base/install.h"
#include "export/package.h"
#include "export/spelling.h"
#include "script/model_import.h"

#define RUNTIME "tuner/runtime/python/"

/* JSON's strings are Python's too. */
static void write_string(const char *string, Text *output) {
    SCOPED(json_free) cJSON *json = cJSON_CreateString(string);
    json_print(output, json, JSON_COMPACT);
}

static void write_compressed(const void *data, size_t bytes, Text *output) {
    enum { BYTES_A_LINE = 56 };
    uLongf length = compressBound(bytes);
    SCOPED(memory_free) Bytef *packed = memory_new(length, 1);
    compress(packed, &length, data, bytes);
    text_add(output, "    \"\"\"");
    for (size_t i = 0; i < length; i++)
        text_format(output, "%s%02x", i % BYTES_A_LINE ? "" : "\n    ", packed[i]);
    text_add(output, "\n    \"\"\",\n");
}

static void write_tables(Package *package, Text *output) {
    Arena *arena = &package->set.arena;
    for (int kind = 0; kind < TABLE_COUNT; kind++) {
        const Rows *rows = &package->tables.rows[kind];
        const char *name = spelling_macro(arena, launch_table_names[kind]);
        text_format(output, "_%s: list[list[int]] = [\n", name);
        launch_tables_print(&package->tables, (TableKind)kind, "[]", output);
        text_add(output, "]\n");
        if (kind > TABLE_VARIANTS)
            continue;
        text_format(output, "_%s_LABELS: list[str] = [\n", name);
        for (size_t i = 0; i < rows->count; i++) {
            text_add(output, "    ");
            write_string(rows->labels[i], output);
            text_add(output, ",\n");
        }
        text_add(output, "]\n");
    }
    text_add(output, "_CUBINS: list[str] = [\n");
    for (size_t i = 0; i < package->unit_count; i++)
        write_compressed(package->units[i].binary->cubin, package->units[i].binary->cubin_bytes, output);
    text_add(output, "]\n");
}

static void write_tensors(const Problem *problem, Text *output) {
    static const char *const types[ELEMENT_TYPE_COUNT] = {
        "float32", "float64", "float16", "bfloat16", "int8", "uint8",         "int16",      "uint16",
        "int32",   "uint32",  "int64",   "uint64",   "bool", "float8_e4m3fn", "float8_e5m2"};
    for (size_t i = 0; i < problem->tensor_count; i++) {
        const Tensor *tensor = &problem->tensors[i];
        text_add(output, "    (");
        write_string(tensor->name, output);
        text_format(output, ", torch.%s, \"%s\"),\n", types[tensor->type], role_names[tensor->role]);
    }
}

typedef struct {
    Text library;
    Text model; /* empty if the script has none */
    Precision own_precision;
} Module;

/* Generated kernels have no general variant, so in a class that was not tuned nothing would run. */
static Precision nearest_tuned(const ExportSet *set, Precision own) {
    if (!space_is_generated(set->request->space))
        return own;
    bool is_tuned[PRECISION_COUNT] = {0};
    for (const Choice *choice = set->choices; choice < set->choices + set->count; choice++) {
        if (precision_serves(choice->instance->precision, own))
            return own;
        is_tuned[choice->instance->precision] = true;
    }
    for (size_t rank = 0; rank < PRECISION_COUNT; rank++)
        if (is_tuned[precisions_strictest_first[rank]])
            return precisions_strictest_first[rank];
    return own;
}

static void fill_hole(Package *package, const char *hole, void *context, Text *output) {
    const Module *module = context;
    if (text_equal(hole, "provenance")) {
        package_describe(package, "#", output);
    } else if (text_equal(hole, "precisions")) {
        for (size_t i = 0; i < PRECISION_COUNT; i++)
            text_format(output, "%s\"%s\"", i ? ", " : "", precision_names[i]);
    } else if (text_equal(hole, "default_precision")) {
        text_add(output, precision_names[nearest_tuned(&package->set, module->own_precision)]);
    } else if (text_equal(hole, "dimensions")) {
        JSON_EACH (size, package->sizes) {
            write_string(size->string, output);
            text_add(output, size->next ? ", " : "");
        }
    } else if (text_equal(hole, "tensors")) {
        write_tensors(package->problem, output);
    } else if (text_equal(hole, "tables")) {
        write_tables(package, output);
    } else if (text_equal(hole, "library")) {
        write_compressed(module->library.data, module->library.length, output);
    } else if (text_equal(hole, "digest")) {
        text_format(output, "%.8s", digest_text(digest_bytes(output->data, output->length)).text);
    } else if (text_equal(hole, "recomputing") || text_equal(hole, "hooks")) {
        text_add(output, install_embedded(arena_format(&package->set.arena, "tuner/python/tunefork/%s.py", hole)));
    } else if (!text_equal(hole, "model")) {
        package_expand(package, arena_format(&package->set.arena, RUNTIME "%s.py.in", hole), fill_hole, context,
                       output);
    } else if (module->model.length) {
        text_format(output, "\n%s\n\n", module->model.data);
        package_expand(package, RUNTIME "model.py.in", fill_hole, context, output);
    }
}

bool export_torch(const ExportRequest *request, Text *output, Error *error) {
    Package package;
    Module module = {0};
    bool done =
        package_open(&package, request, error) &&
        space_own_precision(request->space, &package.set.choices[0].instance->shape, &module.own_precision, error);
    Arena *arena = &package.set.arena;
    const Space *space = request->space;
    const char *folder = space->imported ? space->imported : path_folder(arena, space->path);
    const char *path = arena_format(arena, "%s/torch_models/%s.py", folder, model_import_stem(arena, space->path));
    done = done && (!file_exists(path) || file_read_text(path, MEGABYTES(64), &module.model, error));
    done = done && file_read(install_worker(arena, "tune-launcher.so", "TUNEFORK_LAUNCHER"), MEGABYTES(64),
                             &module.library, error);
    if (done)
        package_expand(&package, RUNTIME "module.py.in", fill_hole, &module, output);
    text_free(&module.library);
    text_free(&module.model);
    package_free(&package);
    return done;
}
