/* Compiles a unit with nvcc: to PTX, in which the lowered names can be read, then the wanted kernels alone to a cubin.
 * What the last unit had in common with this one is not written, preprocessed or parsed again.
 * It reads copies of the unit's files, which hold exactly the text that the key was made from. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/temporary.h"
#include "compile/includes.h"
#include "compile/listing.h"
#include "compile/nvcc_options.h"
#include "compile/preamble.h"
#include "compile/preprocessed.h"
#include "compile/signature.h"
#include "compile/tokens.h"
#include "compile/toolchain.h"
#include "compile/worker/compilation.h"
#include "compile/worker/front_end.h"

#define OUTPUT_LIMIT_BYTES MEGABYTES(1024)

struct NvccSession {
    char *folder;
    DigestMap written; /* the digest of each file's text, by its name */
    Digest source_key, text_key;
    Text text, questions; /* preprocessed, and its last lines, if they are there as they were written */
    Arena headers_arena;
    const char **headers;
    size_t header_count;
    FrontEnd front_ends[2]; /* the second is for types */
    Digest front_end_keys[2];
};

typedef struct {
    NvccSession *session;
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
    SCOPED(text_free) Text content = {0};
    Error error;
    bool done = file_read(path_join(run->arena, run->folder, name), OUTPUT_LIMIT_BYTES, &content, &error) ||
                blame_machine(run, &error);
    char *kept = done ? arena_slice(run->arena, text_string(&content), content.length) : NULL;
    *bytes = content.length;
    return kept;
}

static bool write_file_once(Run *run, const char *name, const char *text) {
    Digest key = digest_add((Digest){0}, name);
    size_t known = 0, digest = digest_add(key, text).low;
    bool done = (digest_map_get(&run->session->written, key, &known) && known == digest) || write_file(run, name, text);
    digest_map_put(&run->session->written, key, done ? digest : 0);
    return done;
}

/* `words` is split at spaces. */
static const char **command(const Run *run, const char *words) {
    size_t count = 0;
    char **own = text_split(run->arena, words, ' ', &count);
    const char **arguments = arena_new(run->arena, run->options.count + count + 3, sizeof *arguments),
               **next = arguments;
    *next++ = run->compilation->nvcc;
    /* With -arch=sm_90a, nvcc preprocesses for plain sm_90, and code that tests for wgmma takes its other branch. */
    const char *target = run->compilation->target;
    *next++ = arena_format(run->arena, "-gencode=arch=compute%s,code=%s", strchrnul(target, '_'), target);
    for (size_t i = 0; i < run->options.count; i++)
        *next++ = run->options.words[i];
    for (size_t i = 0; i < count; i++)
        if (*own[i])
            *next++ = own[i];
    return arguments;
}

static bool call_nvcc(Run *run, const char *words) {
    return toolchain_run(command(run, words), run->folder, &run->log);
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
        done = write_file_once(run, copy, arena_format(run->arena, "#line 1 \"%s\"\n%s\n\n", name, all.files[i].text));
        /* A macro that names a file cannot be rewritten. */
        if (done && source->has_macro_include && *name != '/' && !strstr(name, ".."))
            done = write_file_once(run, path_join(run->arena, "named", name),
                                   arena_format(run->arena, "#include <%s>\n", copy));
    }
    free(all.files);
    return done;
}

/* nvcc has no name expressions, but PTX shows what a variable is initialised with. */
static const char *ask_names(const Unit *unit, Arena *arena) {
    static const char FORMAT[] = "%s__attribute__((device)) const void *tunefork_%s_%zu = (const void *)(%s);\n";
    const char *lines = "";
    for (size_t i = 0; i < unit->kernel_count; i++)
        lines = arena_format(arena, FORMAT, lines, "kernel", i, unit->kernels[i]);
    for (size_t i = 0; i < unit->symbol_count; i++)
        lines = arena_format(arena, FORMAT, lines, "symbol", i, arena_format(arena, "&%s", unit->symbols[i]));
    for (size_t i = 0; i < unit->kernel_count && signature_can_be_asked(unit); i++)
        lines = arena_format(arena, FORMAT, lines, "signature", i, signature_expression(arena, unit->kernels[i]));
    return lines;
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

static const char *launch_name(const Run *run) {
    return arena_format(run->arena, "the launch of %s", run->compilation->unit->source.name);
}

/* The file at `position` becomes POSITION.cup. */
static const char *preprocess(Run *run, size_t position, const char *questions) {
    const Unit *unit = run->compilation->unit;
    SCOPED(text_free) Text source = {0};
    text_add(&source, run->options.macros);
    preamble_write(unit, &source);
    text_format(&source, "#include \"tunefork_%zu.h\"\n", position);
    if (position == 0 && signature_can_be_asked(unit)) {
        signature_declare(&source);
        text_add(&source, "template <class> __global__ void tunefork_signature() {}\n");
    }
    text_format(&source, "#line 1 \"%s\"\n%s", launch_name(run), questions);
    bool done = write_file(run, arena_format(run->arena, "%zu.cu", position), source.data) &&
                call_nvcc(run, arena_format(run->arena, "-E -I. -Inamed -o %zu.cup %zu.cu", position, position));
    return done ? read_file(run, arena_format(run->arena, "%zu.cup", position), &(size_t){0}) : NULL;
}

static Digest add_all(Digest digest, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        digest = digest_add(digest, words[i]);
    return digest_join(digest, (Digest){.low = count});
}

/* Numbers mean nothing to the preprocessor. */
static Digest add_words(Digest digest, const char *text) {
    for (const char *at = text; *at; at = token_end(at))
        if (!isdigit((unsigned char)*at) && !token_is(at, "true") && !token_is(at, "false"))
            digest = digest_join(digest, digest_bytes(at, (size_t)(token_end(at) - at)));
    return digest;
}

/* A unit that names no kernel is compiled to see which it has. */
static bool prunes(const Run *run) {
    return !run->options.is_relocatable && run->compilation->unit->kernel_count;
}

/* Leaves the unit's preprocessed text in the session. */
static bool update_text(Run *run) {
    const Unit *unit = run->compilation->unit;
    NvccSession *session = run->session;
    const char *questions = ask_names(unit, run->arena);
    Digest key = add_words(add_all(session->source_key, unit->defines, unit->define_count), questions);
    bool is_known = digest_equal(key, session->text_key);
    if (is_known && text_equal(text_string(&session->questions), questions))
        return true;
    if (is_known && text_ends_with(session->text.data, text_string(&session->questions))) {
        session->text.length -= session->questions.length;
        text_add(&session->text, questions);
    } else {
        const char *text = write_files(run) ? preprocess(run, 0, questions) : NULL;
        if (!text)
            return false;
        arena_free(&session->headers_arena);
        session->headers = preprocessed_headers(text, &session->headers_arena, &session->header_count);
        session->text.length = 0;
        text_add(&session->text, text);
        if (prunes(run))
            preprocessed_prune(&session->text);
    }
    session->text_key = key;
    session->questions.length = 0;
    text_add(&session->questions, questions);
    return true;
}

static char *make_ptx(Run *run) {
    /* What pruning leaves behind: unused names, and functions that return nothing. */
    static const char QUIET[] = "-diag-suppress=177,550,940";
    const Unit *unit = run->compilation->unit;
    NvccSession *session = run->session;
    if (!update_text(run))
        return NULL;
    run->product.headers = session->headers;
    run->product.header_count = session->header_count;
    bool for_types = run->compilation->for_types;
    Digest key = digest_add(session->source_key, prunes(run) ? QUIET : "");
    if (!digest_equal(key, session->front_end_keys[for_types]))
        front_end_stop(&session->front_ends[for_types]);
    session->front_end_keys[for_types] = key;
    /* Macros mostly show in the source itself, and template arguments only after it. */
    const char *varying[] = {launch_name(run), "0.cu", unit->source.name}, *name = for_types ? "types" : "unit";
    FrontEndJob job = {.command = command(run, arena_format(run->arena, "-ptx %s %s %s.cup", for_types ? "-G" : "",
                                                            prunes(run) ? QUIET : "", name)),
                       .folder = run->folder,
                       .name = name,
                       .text = session->text.data,
                       .shared_bytes = preprocessed_end_of_includes(session->text.data, varying,
                                                                    unit->define_count ? COUNT_OF(varying) : 1)};
    Error error = {0};
    if (front_end_compile(&session->front_ends[for_types], &job, &run->log, &error))
        return (char *)read_file(run, arena_format(run->arena, "%s.ptx", name), &(size_t){0});
    if (error.status)
        blame_machine(run, &error);
    return NULL;
}

static void add_headers(Run *run, const char *text) {
    Product *product = &run->product;
    size_t count = 0;
    const char **more = preprocessed_headers(text, run->arena, &count);
    const char **all = arena_new(run->arena, product->header_count + count, sizeof *all);
    for (size_t i = 0; i < product->header_count + count; i++)
        all[i] = i < count ? more[i] : product->headers[i - count];
    product->headers = all;
    product->header_count += count;
}

static bool link_sources(Run *run) {
    const char *inputs = "0.cubin";
    for (size_t i = 1; i <= run->compilation->unit->link_count; i++) {
        const char *text = preprocess(run, i, "");
        const char *ptx = text && call_nvcc(run, arena_format(run->arena, "-ptx %zu.cup", i))
                              ? read_file(run, arena_format(run->arena, "%zu.ptx", i), &(size_t){0})
                              : NULL;
        if (!ptx || !call_nvcc(run, arena_format(run->arena, "-cubin %zu.ptx", i)))
            return false;
        add_headers(run, text);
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
    bool is_relocatable = run->options.is_relocatable, links = is_relocatable && !run->compilation->is_unlinked;
    return write_file(run, "0.ptx", product->ptx) &&
           call_nvcc(run, arena_format(run->arena, "-cubin -Xptxas -v %s 0.ptx", is_relocatable ? "" : entries)) &&
           (!links || link_sources(run)) &&
           (product->cubin = read_file(run, links ? "linked.cubin" : "0.cubin", &product->cubin_bytes));
}

static void clear_session(NvccSession *session) {
    for (size_t i = 0; i < COUNT_OF(session->front_ends); i++)
        front_end_stop(&session->front_ends[i]);
    if (session->folder)
        file_remove_folder(session->folder);
    free(session->folder);
    digest_map_free(&session->written);
    text_free(&session->text);
    text_free(&session->questions);
    arena_free(&session->headers_arena);
    *session = (NvccSession){0};
}

static void enter_session(Run *run) {
    const Unit *unit = run->compilation->unit;
    Digest key = add_all(digest_add(unit->source.digest, run->compilation->target), unit->options, unit->option_count);
    key = digest_join(key, (Digest){.low = unit->link_count});
    if (digest_equal(key, run->session->source_key))
        return;
    clear_session(run->session);
    run->session->source_key = key;
    run->session->folder = strdup(run->folder);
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
    if (!run->session->folder && !temporary_claim(compilation->scratch, &error))
        return blame_machine(run, &error);
    enter_session(run);
    char *ptx = make_ptx(run);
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
    Run run = {.session = compilation->session,
               .compilation = compilation,
               .arena = compilation->arena,
               .folder = arena_format(compilation->arena, "%s/%d", compilation->scratch, (int)getpid())};
    run.product.compiled = compile(&run);
    run.product.log = arena_string(run.arena, text_string(&run.log));
    run.product.missing_file = !run.product.compiled && listing_lacks_file(run.product.log);
    text_free(&run.log);
    return run.product;
}

NvccSession *nvcc_session_create(void) {
    return memory_new(1, sizeof(NvccSession));
}

void nvcc_session_free(NvccSession *session) {
    clear_session(session);
    free(session);
}
