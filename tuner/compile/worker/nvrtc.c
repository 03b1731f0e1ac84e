/* Compiles a unit with NVRTC. */
#include <fcntl.h>
#include <nvrtc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compile/includes.h"
#include "compile/listing.h"
#include "compile/preamble.h"
#include "compile/signature.h"
#include "compile/stand_ins.h"
#include "compile/worker/compilation.h"
#include "compile/worker/toolkit.h"

typedef nvrtcResult SizeGetter(nvrtcProgram, size_t *);
typedef nvrtcResult BytesGetter(nvrtcProgram, char *);

static char *fetch(nvrtcProgram program, SizeGetter *get_size, BytesGetter *get_bytes, Arena *arena, size_t *size) {
    if (get_size(program, size) != NVRTC_SUCCESS)
        *size = 0;
    char *bytes = arena_new(arena, *size + 1, 1);
    if (*size && get_bytes(program, bytes) != NVRTC_SUCCESS)
        *size = 0;
    return bytes;
}

static bool is_12_9_or_later(void) {
    int major = 0, minor = 0;
    nvrtcVersion(&major, &minor);
    return major * 100 + minor >= 1209;
}

/* nvrtcVersion leaves out the patch level, which the header of any PTX has. */
const char *nvrtc_version(Arena *arena) {
    int major = 0, minor = 0;
    nvrtcVersion(&major, &minor);
    nvrtcProgram program = NULL;
    size_t size = 0;
    nvrtcCreateProgram(&program, "", "empty.cu", 0, NULL, NULL);
    nvrtcCompileProgram(program, is_12_9_or_later(), (const char *[]){"--no-cache"});
    const char *found = strstr(fetch(program, nvrtcGetPTXSize, nvrtcGetPTX, arena, &size), ", V");
    nvrtcDestroyProgram(&program);
    return found ? arena_slice(arena, found + 3, strspn(found + 3, "0123456789."))
                 : arena_format(arena, "%d.%d", major, minor);
}

static nvrtcResult run_compiler(nvrtcProgram program, const Compilation *compilation, ToolkitReads *reads) {
    const Unit *unit = compilation->unit;
    Arena *arena = reads->arena;
    const char *headers = reads->folder;
    const char **options = arena_new(arena, unit->option_count + 9, sizeof *options);
    size_t count = 0;
    bool has_standard = false, has_seed = false;
    for (size_t i = 0; i < unit->option_count; i++) {
        bool is_debug = text_equal(unit->options[i], "-G") || text_equal(unit->options[i], "--device-debug");
        if (!is_debug || !compilation->for_types)
            options[count++] = unit->options[i];
        has_standard |= text_starts_with(unit->options[i], "-std") || text_starts_with(unit->options[i], "--std");
        has_seed |= strstr(unit->options[i], "-frandom-seed") != NULL;
    }
    options[count++] = arena_format(arena, "--gpu-architecture=%s%s", compilation->for_types ? "compute" : "sm",
                                    strchrnul(compilation->target, '_'));
    options[count++] = compilation->for_types ? "--device-debug" : "--ptxas-options=-v";
    /* The toolkit's headers include their neighbours, so the compile moves to their folder. */
    int working_folder = headers ? open(".", O_PATH | O_CLOEXEC) : -1;
    if (working_folder < 0 || chdir(headers) != 0)
        options[count++] = "--no-source-include";
    if (compilation->is_all_device)
        options[count++] = "--device-as-default-execution-space";
    if (!has_standard)
        options[count++] = "--std=c++17";
    if (is_12_9_or_later()) {
        /* NVRTC's own disk cache would drop ptxas's report from the log, and the tuner has a cache already. */
        options[count++] = "--no-cache";
        /* Names in an anonymous namespace would otherwise hold the process's number, and no two cubins be equal. */
        if (!has_seed)
            options[count++] = "--frandom-seed=1";
    }
    if (headers) {
        options[count++] = arena_format(arena, "-I%s", headers);
        options[count++] = arena_format(arena, "-I%s/cccl", headers);
    }
    toolkit_confine(reads);
    nvrtcResult result = nvrtcCompileProgram(program, (int)count, options);
    toolkit_confine(NULL);
    if (working_folder >= 0 && (fchdir(working_folder) != 0 || close(working_folder) != 0))
        return NVRTC_ERROR_INTERNAL_ERROR;
    return result;
}

static const char *lowered(nvrtcProgram program, const char *expression, Arena *arena) {
    const char *name = NULL;
    nvrtcGetLoweredName(program, expression, &name);
    return arena_string(arena, name ? name : expression);
}

const char *nvrtc_architectures(Arena *arena) {
    int count = 0;
    nvrtcGetNumSupportedArchs(&count);
    int *archs = arena_new(arena, (size_t)count, sizeof *archs);
    nvrtcGetSupportedArchs(archs);
    const char *list = "";
    for (int i = 0; i < count; i++)
        list = arena_format(arena, "%s%ssm_%d", list, i ? "," : "", archs[i]);
    return list;
}

static const char *spell(const SourceFiles *all, size_t position, Arena *arena) {
    return arena_format(arena, "<%s>", all->files[position].name);
}

static nvrtcProgram create_program(const Compilation *compilation) {
    const Unit *unit = compilation->unit;
    Arena *arena = compilation->arena;
    SourceFiles all =
        includes_arrange(unit, (IncludeRules){spell, compilation->headers ? compilation->headers : "/dev/null"}, arena);
    const char **names = arena_new(arena, all.count + STAND_IN_COUNT, sizeof *names),
               **texts = arena_new(arena, all.count + STAND_IN_COUNT, sizeof *texts);
    for (size_t i = 0; i < all.count; i++) {
        names[i] = all.files[i].name;
        texts[i] = all.files[i].text;
    }
    free(all.files);
    size_t count = stand_ins_add(names, texts, all.count);
    SCOPED(text_free) Text source = {0};
    preamble_write(unit, &source);
    text_format(&source, "#line 1 \"%s\"\n%s\n\n", names[0], texts[0]);
    if (signature_can_be_asked(unit))
        signature_declare(&source);
    nvrtcProgram program = NULL;
    /* The program's name is part of some symbols', so it is not the file's, which may be renamed. */
    nvrtcCreateProgram(&program, source.data, "tunefork.cu", (int)count - 1, texts + 1, names + 1);
    for (size_t i = 0; i < unit->kernel_count; i++)
        nvrtcAddNameExpression(program, unit->kernels[i]);
    for (size_t i = 0; i < unit->symbol_count; i++)
        nvrtcAddNameExpression(program, arena_format(arena, "&%s", unit->symbols[i]));
    for (size_t i = 0; i < unit->kernel_count && signature_can_be_asked(unit); i++)
        nvrtcAddNameExpression(program, signature_expression(arena, unit->kernels[i]));
    return program;
}

static void take_output(nvrtcProgram program, const Unit *unit, const ToolkitReads *reads, Product *product) {
    Arena *arena = reads->arena;
    product->ptx = fetch(program, nvrtcGetPTXSize, nvrtcGetPTX, arena, &(size_t){0});
    product->cubin = fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN, arena, &product->cubin_bytes);
    product->kernels = arena_new(arena, unit->kernel_count, sizeof(char *));
    product->signatures = signature_can_be_asked(unit) ? arena_new(arena, unit->kernel_count, sizeof(char *)) : NULL;
    product->symbols = arena_new(arena, unit->symbol_count, sizeof(char *));
    product->headers = arena_new(arena, reads->count, sizeof(char *));
    for (size_t i = 0; i < unit->kernel_count; i++) {
        product->kernels[i] = lowered(program, unit->kernels[i], arena);
        if (product->signatures)
            product->signatures[i] = lowered(program, signature_expression(arena, unit->kernels[i]), arena);
    }
    for (size_t i = 0; i < unit->symbol_count; i++)
        product->symbols[i] = lowered(program, arena_format(arena, "&%s", unit->symbols[i]), arena);
    for (size_t i = 0; i < reads->count; i++)
        product->headers[product->header_count++] = reads->names[i];
}

static bool is_relocatable(const Unit *unit) {
    static const char *const options[] = {"-rdc=true", "--relocatable-device-code=true", "-dc", "--device-c"};
    for (size_t i = 0; i < unit->option_count; i++)
        if (text_find(unit->options[i], options, COUNT_OF(options)) >= 0)
            return true;
    return false;
}

Product nvrtc_compile(const Compilation *compilation) {
    Arena *arena = compilation->arena;
    nvrtcProgram program = create_program(compilation);
    ToolkitReads reads = {.arena = arena, .folder = compilation->headers};
    nvrtcResult result = run_compiler(program, compilation, &reads);
    Product product = {.compiled = result == NVRTC_SUCCESS && !reads.refused,
                       .is_broken = result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE,
                       .log = fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog, arena, &(size_t){0})};
    if (product.compiled)
        take_output(program, compilation->unit, &reads, &product);
    else if (reads.refused)
        product.log = arena_format(arena,
                                   "error: %s is included in a way that tune cannot follow, so a change to it would go "
                                   "unnoticed; name it in a plain #include, or in a simpler macro",
                                   reads.refused);
    else if (!*product.log)
        product.log = nvrtcGetErrorString(result);
    product.missing_file = !product.compiled && listing_lacks_file(product.log);
    const char *undefined =
        product.compiled && is_relocatable(compilation->unit) ? listing_undefined_symbol(product.ptx, arena) : NULL;
    if (undefined)
        product = (Product){.log = arena_format(arena,
                                                "error: '%s' is not defined; name the source that defines it in the "
                                                "launch's `link`",
                                                undefined)};
    free((void *)reads.names);
    nvrtcDestroyProgram(&program);
    return product;
}
