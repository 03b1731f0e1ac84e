/* Compiles a unit with nvcc: to PTX, in which the lowered names can be read, then the wanted kernels alone to a cubin.
 * It reads copies of the unit's files, which hold exactly the text that the key was made from. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "compile/includes.h"
#include "compile/listing.h"
#include "compile/nvcc_options.h"
#include "compile/preamble.h"
#include "compile/signature.h"
#include "compile/toolchain.h"
#include "compile/worker/compilation.h"

#define OUTPUT_LIMIT_BYTES MEGABYTES(1024)

typedef struct {
    const Compilation *compilation;
    Arena *arena;
    const char *folder; /* where nvcc runs, so that no path of the user's meets its shell */
    NvccOptions options;
    Text log;
    Product product;
} Run;

static bool blame_machine(Run *run, const Error *error) {
    run->product.is_broken = true;
    text_format(&run->log, "%s; TMPDIR can name another folder for nvcc's files", error->message);
    return false;
}

static bool write_file(Run *run, const char *name, const char *text) {
    Error error;
    return file_replace(path_join(run->arena, run->folder, name), text, strlen(text), FILE_DISPOSABLE, &error) ||
           blame_machine(run, &error);
}

static const char *read_file(Run *run, const char *name, size_t *bytes) {
    Text content = {0};
    Error error;
    bool done = file_read(path_join(run->arena, run->folder, name), OUTPUT_LIMIT_BYTES, &content, &error) ||
                blame_machine(run, &error);
    char *kept = done ? arena_slice(run->arena, text_string(&content), content.length) : NULL;
    *bytes = content.length;
    text_free(&content);
    return kept;
}

/* `words` is split at spaces. */
static bool call_nvcc(Run *run, const char *words) {
    size_t count = 0;
    char **own = text_split(run->arena, words, ' ', &count);
    const char **arguments = arena_new(run->arena, run->options.count + count + 3, sizeof *arguments),
               **next = arguments;
    *next++ = run->compilation->nvcc;
    *next++ = arena_format(run->arena, "-arch=%s", run->compilation->target);
    for (size_t i = 0; i < run->options.count; i++)
        *next++ = run->options.words[i];
    for (size_t i = 0; i < count; i++)
        if (*own[i])
            *next++ = own[i];
    return toolchain_run(arguments, run->folder, &run->log);
}

/* By number, so that no file of the user's can stand in for one of the system's. */
static const char *spell(const SourceFiles *all, size_t position, Arena *arena) {
    (void)all;
    return arena_format(arena, "\"tunefork_%zu.h\"", position);
}

static bool write_files(Run *run) {
    const Source *source = &run->compilation->unit->source;
    SourceFiles all = includes_arrange(run->compilation->unit, (IncludeRules){.spell = spell}, run->arena);
    bool done = true;
    for (size_t i = 0; i < all.count && done; i++) {
        const char *name = all.files[i].name, *copy = arena_format(run->arena, "tunefork_%zu.h", i);
        done = write_file(run, copy, arena_format(run->arena, "#line 1 \"%s\"\n%s\n\n", name, all.files[i].text));
        /* A macro that names a file cannot be rewritten. */
        if (done && source->has_macro_include && *name != '/' && !strstr(name, ".."))
            done = write_file(run, path_join(run->arena, "named", name),
                              arena_format(run->arena, "#include <%s>\n", copy));
    }
    free(all.files);
    return done;
}

/* nvcc has no name expressions, but PTX shows what a variable is initialised with. */
static void ask_names(const Unit *unit, Arena *arena, Text *source) {
    static const char FORMAT[] = "__device__ const void *tunefork_%s_%zu = (const void *)&%s;\n";
    if (signature_can_be_asked(unit)) {
        signature_declare(source);
        text_add(source, "template <class> __global__ void tunefork_signature() {}\n");
    }
    text_format(source, "#line 1 \"the launch of %s\"\n", unit->source.name);
    for (size_t i = 0; i < unit->kernel_count; i++)
        text_format(source, FORMAT, "kernel", i, unit->kernels[i] + (*unit->kernels[i] == '&'));
    for (size_t i = 0; i < unit->symbol_count; i++)
        text_format(source, FORMAT, "symbol", i, unit->symbols[i]);
    for (size_t i = 0; i < unit->kernel_count && signature_can_be_asked(unit); i++)
        text_format(source, FORMAT, "signature", i, signature_expression(arena, unit->kernels[i]));
}

/* Reads a line such as ".global .u64 tunefork_symbol_0 = generic(table);", and blanks it. */
static const char **take_names(Arena *arena, char *ptx, const char *kind, size_t count) {
    const char **names = arena_new(arena, count, sizeof *names);
    for (size_t i = 0; i < count; i++) {
        char *start = strstr(ptx, arena_format(arena, " tunefork_%s_%zu = ", kind, i)),
             *end = start ? strchrnul(start, '\n') : NULL;
        const char *name = start ? strchr(start, '=') + 2 : "";
        name += text_starts_with(name, "generic(") ? strlen("generic(") : 0;
        names[i] = arena_slice(arena, name, strcspn(name, ");\n"));
        while (start && start > ptx && start[-1] != '\n')
            start--;
        if (start)
            memset(start, ' ', (size_t)(end - start));
    }
    return names;
}

/* From a rule for make, in which only the system's files have absolute paths. */
static void note_headers(Run *run, char *rule) {
    Product *product = &run->product;
    const char **headers = arena_new(run->arena, product->header_count + strlen(rule) / 2, sizeof *headers);
    for (size_t i = 0; i < product->header_count; i++)
        headers[i] = product->headers[i];
    for (char *line; (line = strsep(&rule, "\n"));) {
        char *path = line + strspn(line, " \t"), *kept = path;
        for (const char *at = path; *at && *at != ' '; at++)
            *kept++ = *(at += *at == '\\' && at[1]);
        *kept = '\0';
        if (*path == '/')
            headers[product->header_count++] = path;
    }
    product->headers = headers;
}

/* The file at `position` becomes POSITION.ptx. */
static char *make_ptx(Run *run, size_t position) {
    const Unit *unit = run->compilation->unit;
    Text source = {0};
    text_add(&source, run->options.macros);
    preamble_write(unit, &source);
    text_format(&source, "#include \"tunefork_%zu.h\"\n", position);
    if (position == 0)
        ask_names(unit, run->arena, &source);
    bool done = write_file(run, arena_format(run->arena, "%zu.cu", position), source.data) &&
                call_nvcc(run, arena_format(run->arena, "-ptx %s -I. -Inamed -MD -MF rule %zu.cu",
                                            run->compilation->for_types ? "-G" : "", position));
    text_free(&source);
    const char *rule = done ? read_file(run, "rule", &(size_t){0}) : NULL;
    if (!rule)
        return NULL;
    note_headers(run, arena_string(run->arena, rule));
    return (char *)read_file(run, arena_format(run->arena, "%zu.ptx", position), &(size_t){0});
}

static bool link_sources(Run *run) {
    const char *inputs = "0.cubin";
    for (size_t i = 1; i <= run->compilation->unit->link_count; i++) {
        const char *ptx = make_ptx(run, i);
        if (!ptx || !call_nvcc(run, arena_format(run->arena, "-cubin %zu.ptx", i)))
            return false;
        run->product.ptx = arena_format(run->arena, "%s\n%s", run->product.ptx, ptx);
        inputs = arena_format(run->arena, "%s %zu.cubin", inputs, i);
    }
    return call_nvcc(run, arena_format(run->arena, "-dlink -cubin -Xnvlink -v -o linked.cubin %s", inputs));
}

static bool make_cubin(Run *run) {
    const Unit *unit = run->compilation->unit;
    Product *product = &run->product;
    const char *entries = "";
    for (size_t i = 0; i < unit->kernel_count; i++) {
        /* It is for the caller to say that something is no kernel. */
        if (!strstr(product->ptx, arena_format(run->arena, ".entry %s(", product->kernels[i])))
            return true;
        entries = arena_format(run->arena, "%s%s%s", entries, i ? "," : "--entries=", product->kernels[i]);
    }
    /* Relocatable code may launch any other kernel. */
    bool links = run->options.is_relocatable;
    return write_file(run, "0.ptx", product->ptx) &&
           call_nvcc(run, arena_format(run->arena, "-cubin -Xptxas -v %s 0.ptx", links ? "" : entries)) &&
           (!links || link_sources(run)) &&
           (product->cubin = read_file(run, links ? "linked.cubin" : "0.cubin", &product->cubin_bytes));
}

static bool compile(Run *run) {
    const Compilation *compilation = run->compilation;
    const Unit *unit = compilation->unit;
    Product *product = &run->product;
    Error error;
    if (!compilation->nvcc) {
        text_add(&run->log, "linking needs nvcc, and there is none on PATH or in CUDA_HOME");
        product->is_broken = true;
        return false;
    }
    if (!nvcc_options_read(unit, run->arena, &run->options, &error)) {
        text_format(&run->log, "error: %s", error.message);
        return false;
    }
    if (mkdir(compilation->scratch, S_IRWXU) != 0 && errno != EEXIST) {
        error_format(&error, STATUS_ENVIRONMENT, "cannot make %s: %s", compilation->scratch, strerror(errno));
        return blame_machine(run, &error);
    }
    char *ptx = write_files(run) ? make_ptx(run, 0) : NULL;
    if (!ptx)
        return false;
    product->ptx = ptx;
    product->kernels = take_names(run->arena, ptx, "kernel", unit->kernel_count);
    product->symbols = take_names(run->arena, ptx, "symbol", unit->symbol_count);
    if (signature_can_be_asked(unit))
        product->signatures = take_names(run->arena, ptx, "signature", unit->kernel_count);
    return compilation->for_types || make_cubin(run);
}

Product nvcc_compile(const Compilation *compilation) {
    Run run = {.compilation = compilation,
               .arena = compilation->arena,
               .folder = arena_format(compilation->arena, "%s/%d", compilation->scratch, (int)getpid())};
    run.product.compiled = compile(&run);
    run.product.log = arena_string(run.arena, text_string(&run.log));
    run.product.missing_file = !run.product.compiled && listing_lacks_file(run.product.log);
    text_free(&run.log);
    file_remove_folder(run.folder);
    return run.product;
}
