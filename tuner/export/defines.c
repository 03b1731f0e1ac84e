/* --format defines: the winning parameters as macros, in one conditional branch for each GPU. */
#include <math.h>

#include "export/cover.h"
#include "export/spelling.h"

typedef struct {
    ExportSet set;
    Arena *arena;
    const char *prefix;
    DigestMap taken; /* the macros of the branch being written */
    const char *clash;
    Text *output;
} Defines;

static void define(Defines *defines, const char *stem, const char *name, const char *value) {
    const char *macro = spelling_macro(defines->arena, arena_format(defines->arena, "%s_%s", stem, name));
    Digest key = digest_add((Digest){0}, macro);
    if (!digest_map_enrol(&defines->taken, key, &(size_t){0}))
        defines->clash = macro;
    text_format(defines->output, "#define %s %s\n", macro, value);
}

static void define_parameter(Defines *defines, const char *stem, const cJSON *value) {
    SCOPED(text_free) Text text = {0};
    if (cJSON_IsString(value))
        text_add(&text, spelling_string(defines->arena, value->valuestring));
    else if (!cJSON_IsNumber(value))
        text_add(&text, cJSON_IsTrue(value) ? "1" : "0");
    else if (value->valuedouble == floor(value->valuedouble) && fabs(value->valuedouble) <= 0x1p53)
        text_format(&text, "%.0f", value->valuedouble);
    else
        text_add_number(&text, value->valuedouble);
    define(defines, stem, value->string,
           *text.data == '-' ? arena_format(defines->arena, "(%s)", text.data) : text.data);
    if (cJSON_IsString(value) && spelling_is_identifier(value->valuestring))
        define(defines, stem, arena_format(defines->arena, "%s_token", value->string), value->valuestring);
}

static void define_variant(Defines *defines, const char *stem, const cJSON *entry, bool validated) {
    const char *family = result_entry(entry).family;
    text_add(defines->output, "\n");
    define(defines, stem, "family", spelling_string(defines->arena, family));
    define(defines, stem, arena_format(defines->arena, "family_is_%s", family), "1");
    if (!validated)
        define(defines, stem, "unvalidated", "1");
    const cJSON *config = result_entry(entry).config;
    JSON_EACH (value, config)
        define_parameter(defines, stem, value);
}

/* Names depend on the command alone, so tuning one more shape never renames a macro. */
static void define_choice(Defines *defines, const Choice *choice) {
    const ExportRequest *request = defines->set.request;
    const char *stem = arena_format(
        defines->arena, "%s_%s_%s", defines->prefix, request->shape_count == 1 ? "" : choice->instance->shape.name,
        export_precision_count(request) == 1 ? "" : precision_names[choice->instance->precision]);
    define_variant(defines, stem, choice->entry->json, choice->result->validated);
    const cJSON *stages = choice->plan.call_count ? choice->entry->stages : NULL;
    JSON_EACH (stage, stages) {
        JSON_EACH (problem, json_get(stage, "problems"))
            define_variant(defines, arena_format(defines->arena, "%s_%s", stem, problem->valuestring), stage, true);
    }
}

/* The first GPU of an architecture stands for it, unless the includer names another. */
static void write_condition(Defines *defines, size_t first) {
    const ExportSet *set = &defines->set;
    const Device *device = &set->choices[first].instance->device;
    bool stands_for_arch = true;
    for (size_t i = 0; i < first; i++)
        stands_for_arch &= set->choices[i].instance->device.arch != device->arch;
    text_format(defines->output, "\n#%s %s_ARCH == %d", first ? "elif" : "if", defines->prefix, (int)device->arch);
    for (size_t i = first; i < set->count; i = export_set_gpu_end(set, i)) {
        const Device *other = &set->choices[i].instance->device;
        if (other->arch == device->arch && stands_for_arch == (i != first))
            text_format(defines->output, " && %sdefined(%s_GPU_%s)", stands_for_arch ? "!" : "", defines->prefix,
                        spelling_macro(defines->arena, other->name));
    }
    text_format(defines->output, " /* %s */\n", spelling_comment(defines->arena, device->name));
}

static void write_header(Defines *defines) {
    ExportSet *set = &defines->set;
    const char *prefix = defines->prefix;
    Text *output = defines->output;
    text_add(output, "/*\n");
    export_set_describe(set, " *", output);
    text_format(output,
                " */\n#ifndef %s_DEFINES_H\n#define %s_DEFINES_H\n\n"
                "/* 90 stands for sm_90. Host code cannot see the architecture: define this for it. */\n"
                "#if !defined(%s_ARCH) && defined(__CUDA_ARCH__)\n#define %s_ARCH (__CUDA_ARCH__ / 10)\n"
                "#elif !defined(%s_ARCH)\n",
                prefix, prefix, prefix, prefix, prefix);
    int64_t arch = set->choices[0].instance->device.arch;
    for (size_t i = 0; i < set->count; i++)
        arch = set->choices[i].instance->device.arch == arch ? arch : 0;
    text_format(output, "#define %s_ARCH %d\n#endif\n", prefix, (int)arch);
    for (size_t first = 0, end = 0; first < set->count; first = end) {
        end = export_set_gpu_end(set, first);
        write_condition(defines, first);
        for (size_t i = first; i < end; i++)
            define_choice(defines, &set->choices[i]);
        digest_map_free(&defines->taken);
    }
    text_format(output, "\n#elif %s_ARCH != 0\n#error \"%s was not tuned for this architecture\"\n#endif\n\n#endif\n",
                prefix, set->request->name);
}

bool export_defines(const ExportRequest *request, Text *output, Error *error) {
    Defines defines = {.output = output};
    bool done = export_set_open(&defines.set, request, error) && export_set_drop_pieces(&defines.set, error) &&
                cover_apply(&defines.set, error);
    defines.arena = &defines.set.arena;
    defines.prefix = spelling_macro(defines.arena, request->name);
    if (done)
        write_header(&defines);
    if (defines.clash)
        done = error_set(error, STATUS_BAD_INPUT, "two names of the script both become the macro %s; rename one",
                         defines.clash);
    export_set_free(&defines.set);
    return done;
}
