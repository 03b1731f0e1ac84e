/* The compile worker. It greets with {"nvrtc": version, "architectures": "sm_75,...", "headers": folder}, then answers
 * each request {unit, target, files, path, scratch, whole_log} with {} once the binary is at `path`, {"log",
 * "missing_file"} when the unit does not compile, or {"error"} when nothing could. One with "reflection" gets
 * {"reflection"} in place of a binary. */
#include <string.h>
#include <sys/resource.h>

#include "base/child.h"
#include "base/file.h"
#include "compile/cache.h"
#include "compile/debug_info.h"
#include "compile/listing.h"
#include "compile/signature.h"
#include "compile/toolchain.h"
#include "compile/variables.h"
#include "compile/worker/compilation.h"
#include "compile/worker/reflection.h"
#include "compile/worker/toolkit.h"

/* The GPU worker must get a core the moment it wants one. */
enum { NICENESS = 10 };

typedef struct {
    Arena arena;
    const char *headers, *nvrtc_version, *nvcc, *nvcc_version;
    DigestMap header_digests;
    NvccSession *session;
} Toolchain;

typedef Product Compile(const Compilation *compilation);

/* The file that says which compiler took this source, whatever its macros and template arguments. */
static const char *choice_path(const Compilation *compilation, const Toolchain *toolchain, const char *binary_path) {
    const Unit *unit = compilation->unit;
    Digest key = digest_add(digest_add(unit->source.digest, toolchain->nvrtc_version), compilation->target);
    for (size_t i = 0; i < unit->kernel_count; i++)
        key = digest_join(key, digest_bytes(unit->kernels[i], strcspn(unit->kernels[i], "<")));
    for (size_t i = 0; i < unit->option_count; i++)
        key = digest_join(key, digest_bytes(unit->options[i], strcspn(unit->options[i], "=")));
    return arena_format(compilation->arena, "%s/%s.compiler", path_folder(compilation->arena, binary_path),
                        digest_text(key).text);
}

static Compile *recorded_choice(const char *path) {
    SCOPED(text_free) Text content = {0};
    return !file_read(path, MEGABYTES(1), &content, &(Error){0}) ? NULL
           : text_equal(text_string(&content), "nvcc")           ? nvcc_compile
                                                                 : nvrtc_compile;
}

/* NVRTC takes some generic lambdas inside device functions for host functions, where nvcc does not. */
static Product nvrtc_compile_all_for_device(const Compilation *compilation) {
    Compilation lenient = *compilation;
    lenient.is_all_device = true;
    return nvrtc_compile(&lenient);
}

/* The first variant of a source that compiles settles its compiler. Only a variant that brings in host code of its own
 * then leaves NVRTC, so that one that is merely wrong does not wait for nvcc to say so too. */
static Product compile_somehow(const Compilation *compilation, const char *record, Compile **used) {
    Compile *recorded = recorded_choice(record);
    bool needs_nvcc = compilation->unit->link_count || (compilation->nvcc && recorded == nvcc_compile);
    *used = needs_nvcc ? nvcc_compile : nvrtc_compile;
    Product product = (*used)(compilation);
    bool may_help =
        !needs_nvcc && !product.compiled && !product.is_broken &&
        (recorded == nvrtc_compile ? listing_shows_host_code(product.log) : !strstr(product.log, "ptxas error"));
    if (may_help && compilation->nvcc)
        product = (*used = nvcc_compile)(compilation);
    else if (may_help && strstr(product.log, "-default-device"))
        product = (*used = nvrtc_compile_all_for_device)(compilation);
    if (may_help && !compilation->nvcc && !product.compiled && listing_shows_host_code(product.log))
        product.log = arena_format(compilation->arena,
                                   "%s\nNVRTC takes no host code and few headers, and there is no nvcc to try; put one "
                                   "on PATH, or such code inside #ifndef __CUDACC_RTC__",
                                   product.log);
    const char *name = *used == nvcc_compile ? "nvcc" : "nvrtc";
    if (product.compiled && !recorded)
        file_replace(record, name, strlen(name), FILE_DISPOSABLE, &(Error){0});
    return product;
}

/* Returns what went wrong, if anything did. */
static const char *read_kernels(const Compilation *compilation, const Product *product, Binary *binary) {
    const Unit *unit = compilation->unit;
    for (size_t i = 0; i < unit->kernel_count; i++) {
        Kernel *kernel = &binary->kernels[i];
        kernel->lowered_name = product->kernels[i];
        listing_read_resources(product->log, kernel);
        if (!listing_read_parameters(product->ptx, compilation->arena, kernel))
            return arena_format(compilation->arena, "'%s' is not a __global__ function of %s", unit->kernels[i],
                                unit->source.name);
        if (product->signatures)
            signature_read(product->signatures[i], kernel);
    }
    return product->cubin_bytes ? NULL : "these options give no cubin";
}

static const char *read_types(Compilation compilation, Compile *compile, Binary *binary, const char **debug_ptx) {
    Arena *arena = compilation.arena;
    compilation.for_types = true;
    Product product = compile(&compilation);
    if (!product.compiled)
        return arena_format(arena, "to learn its types it is also compiled with -G, which fails:\n%s",
                            listing_errors(product.log, arena));
    for (size_t i = 0; i < binary->kernel_count; i++)
        if (!debug_info_read_parameters(product.ptx, product.kernels[i], arena, &binary->kernels[i]))
            return arena_format(arena, "the compiler does not describe the parameters of %s",
                                compilation.unit->kernels[i]);
    *debug_ptx = product.ptx;
    return NULL;
}

/* Without a `path`, the reply has the reflection of its first kernel. */
static void save_binary(const Compilation *compilation, const Product *product, Compile *used, Toolchain *toolchain,
                        const char *path, cJSON *reply) {
    const Unit *unit = compilation->unit;
    Arena *arena = compilation->arena;
    if (used == nvcc_compile && !toolchain->nvcc_version)
        toolchain->nvcc_version = toolchain_nvcc_version(toolchain->nvcc, &toolchain->arena);
    Binary binary = {.kernels = arena_new(arena, unit->kernel_count, sizeof(Kernel)),
                     .kernel_count = unit->kernel_count,
                     .lowered_symbols = product->symbols,
                     .symbol_count = unit->symbol_count,
                     .compiler = used == nvcc_compile ? toolchain->nvcc_version : NULL,
                     .warnings = listing_warnings(product->log, arena),
                     .writes_variables = variables_are_written(product->ptx),
                     .headers = product->headers,
                     .header_count = product->header_count,
                     .headers_digest =
                         cache_headers_digest(toolchain->headers ? toolchain->headers : "", product->headers,
                                              product->header_count, &toolchain->header_digests),
                     .cubin = product->cubin,
                     .cubin_bytes = product->cubin_bytes};
    const char *fault = read_kernels(compilation, product, &binary);
    const char *debug_ptx = NULL;
    if (!fault && (unit->needs_types || !path))
        fault = read_types(*compilation, used, &binary, &debug_ptx);
    Error error;
    if (fault)
        json_set_string(reply, "log", fault);
    else if (!path)
        json_set(reply, "reflection", reflection_describe(binary.kernels, product->ptx, debug_ptx, arena));
    else if (!binary_write(path, &binary, &error))
        json_set_string(reply, "error",
                        arena_format(arena, "%s; TUNEFORK_CACHE can name another cache folder", error.message));
}

static void decode_file(Decoder *decoder, const cJSON *json, void *item, const void *context) {
    (void)decoder, (void)context;
    *(SourceFile *)item = (SourceFile){json_string(json, "name", ""), json_string(json, "text", "")};
}

static void answer(const cJSON *request, Toolchain *toolchain, Arena *arena, cJSON *reply) {
    Error error = {.message = "a compile request has no files"};
    Decoder decoder = {.arena = arena, .error = &error};
    Unit unit;
    unit_decode(&decoder, json_get(request, "unit"), &unit);
    unit.source.files =
        decode_array(&decoder, request, "files", &unit.source.file_count, sizeof(SourceFile), decode_file, NULL);
    unit.source.has_macro_include = json_flag(request, "has_macro_include");
    const char *path = decode_string(&decoder, request, "path");
    Compilation compilation = {.session = toolchain->session,
                               .arena = arena,
                               .unit = &unit,
                               .target = decode_string(&decoder, request, "target"),
                               .headers = toolchain->headers,
                               .nvcc = toolchain->nvcc,
                               .scratch = decode_string(&decoder, request, "scratch")};
    if (decoder.failed || unit.source.file_count <= unit.link_count) {
        json_set_string(reply, "error", error.message);
        return;
    }
    if (!strstr(arena_format(arena, "%s,", nvrtc_architectures(arena)),
                arena_format(arena, "%.*s,", (int)strcspn(compilation.target, "a"), compilation.target))) {
        json_set_string(
            reply, "error",
            arena_format(arena, "NVRTC %s cannot compile for %s", toolchain->nvrtc_version, compilation.target));
        return;
    }
    bool is_reflection = json_flag(request, "reflection");
    compilation.for_types = is_reflection && !unit.kernel_count;
    compilation.is_unlinked = is_reflection;
    Compile *used = NULL;
    Product product = compile_somehow(&compilation, choice_path(&compilation, toolchain, path), &used);
    /* nvcc only warns of such a call in a __host__ __device__ function, and then leaves it out of the code. */
    product.compiled &= !is_reflection || !strstr(product.log, "'--expt-relaxed-constexpr' can be used");
    if (product.compiled && compilation.for_types)
        json_set(reply, "reflection", reflection_list(product.ptx, arena));
    else if (product.compiled)
        save_binary(&compilation, &product, used, toolchain, is_reflection ? NULL : path, reply);
    else
        json_set_string(reply, product.is_broken ? "error" : "log",
                        json_flag(request, "whole_log") ? product.log : listing_errors(product.log, arena));
    json_set_bool(reply, "missing_file", product.missing_file);
}

int main(void) {
    setpriority(PRIO_PROCESS, 0, NICENESS);
    Channel channel = {.descriptor = CHANNEL_WORKER_DESCRIPTOR};
    Toolchain toolchain = {.session = nvcc_session_create()};
    toolchain.headers = toolkit_find_headers(&toolchain.arena);
    toolchain.nvrtc_version = nvrtc_version(&toolchain.arena);
    toolchain.nvcc = toolchain_find_nvcc(&toolchain.arena);
    SCOPED(json_free) cJSON *reply = cJSON_CreateObject();
    json_set_string(reply, "nvrtc", toolchain.nvrtc_version);
    json_set_string(reply, "architectures", nvrtc_architectures(&toolchain.arena));
    json_set_string(reply, "headers", toolchain.headers ? toolchain.headers : "");
    for (cJSON *request; channel_send(&channel, reply) && (request = channel_receive(&channel));) {
        SCOPED(arena_free) Arena arena = {0};
        cJSON_Delete(reply);
        reply = cJSON_CreateObject();
        answer(request, &toolchain, &arena, reply);
        cJSON_Delete(request);
    }
    text_free(&channel.received);
    nvcc_session_free(toolchain.session);
    digest_map_free(&toolchain.header_digests);
    arena_free(&toolchain.arena);
    return 0;
}
