/* The compile worker. It greets with {"nvrtc": version, "headers": folder}, then answers each request {unit, target,
 * files, path} with {} once the binary is at `path`, {"log", "missing_file"} when the unit does not compile, or
 * {"error"} when nothing could. */
#include <fcntl.h>
#include <nvrtc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/child.h"
#include "base/file.h"
#include "compile/cache.h"
#include "compile/listing.h"
#include "compile/preamble.h"
#include "compile/signature.h"
#include "compile/stand_ins.h"
#include "compile/variables.h"
#include "compile/worker/toolkit.h"

/* The GPU worker must get a core the moment it wants one. */
enum { NICENESS = 10 };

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
static const char *full_version(Arena *arena) {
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

static nvrtcResult run_compiler(nvrtcProgram program, const Unit *unit, const char *target, ToolkitReads *reads) {
    Arena *arena = reads->arena;
    const char *headers = reads->folder;
    const char **options = arena_new(arena, unit->option_count + 8, sizeof *options);
    size_t count = 0;
    bool has_standard = false, has_seed = false;
    for (size_t i = 0; i < unit->option_count; i++) {
        options[count++] = unit->options[i];
        has_standard |= text_starts_with(unit->options[i], "-std") || text_starts_with(unit->options[i], "--std");
        has_seed |= strstr(unit->options[i], "-frandom-seed") != NULL;
    }
    options[count++] = arena_format(arena, "--gpu-architecture=%s", target);
    options[count++] = "--ptxas-options=-v";
    /* The toolkit's headers include their neighbours, so the compile moves to their folder. */
    int working_folder = headers ? open(".", O_PATH | O_CLOEXEC) : -1;
    if (working_folder < 0 || chdir(headers) != 0)
        options[count++] = "--no-source-include";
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

static bool can_ask_signatures(const Unit *unit) {
    for (size_t i = 0; i < unit->option_count; i++)
        if (text_ends_with(unit->options[i], "c++03"))
            return false;
    return true;
}

static const char *lowered(nvrtcProgram program, const char *expression, Arena *arena) {
    const char *name = NULL;
    nvrtcGetLoweredName(program, expression, &name);
    return arena_string(arena, name ? name : expression);
}

static void save_binary(nvrtcProgram program, const Unit *unit, const char *log, const char *path,
                        const ToolkitReads *reads, cJSON *reply) {
    Arena *arena = reads->arena;
    size_t ptx_bytes = 0;
    const char *ptx = fetch(program, nvrtcGetPTXSize, nvrtcGetPTX, arena, &ptx_bytes);
    Binary binary = {.kernels = arena_new(arena, unit->kernel_count, sizeof(Kernel)),
                     .kernel_count = unit->kernel_count,
                     .lowered_symbols = arena_new(arena, unit->symbol_count, sizeof(char *)),
                     .symbol_count = unit->symbol_count,
                     .warnings = listing_warnings(log, arena),
                     .writes_variables = variables_are_written(ptx),
                     .headers = reads->names,
                     .header_count = reads->count};
    DigestMap known = {0};
    binary.headers_digest = cache_headers_digest(reads->folder, reads->names, reads->count, &known);
    digest_map_free(&known);
    binary.cubin = fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN, arena, &binary.cubin_bytes);
    for (size_t i = 0; i < unit->symbol_count; i++)
        binary.lowered_symbols[i] = lowered(program, arena_format(arena, "&%s", unit->symbols[i]), arena);
    for (size_t i = 0; i < unit->kernel_count; i++) {
        Kernel *kernel = &binary.kernels[i];
        kernel->lowered_name = lowered(program, unit->kernels[i], arena);
        listing_read_resources(log, kernel);
        if (!listing_read_parameters(ptx, arena, kernel)) {
            json_set_string(
                reply, "log",
                arena_format(arena, "'%s' is not a __global__ function of %s", unit->kernels[i], unit->source.name));
            return;
        }
        if (can_ask_signatures(unit))
            signature_read(lowered(program, signature_expression(arena, unit->kernels[i]), arena), kernel);
    }
    Error error;
    if (!binary.cubin_bytes)
        json_set_string(reply, "log", "these options give no cubin");
    else if (!binary_write(path, &binary, &error))
        json_set_string(reply, "error",
                        arena_format(arena, "%s; TUNEFORK_CACHE can name another cache folder", error.message));
}

static bool supports(const char *target) {
    int count = 0, archs[256];
    if (nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS || count > (int)COUNT_OF(archs) ||
        nvrtcGetSupportedArchs(archs) != NVRTC_SUCCESS)
        return true;
    for (int i = 0; i < count; i++)
        if (archs[i] == strtol(target + strcspn(target, "0123456789"), NULL, 10))
            return true;
    return false;
}

static nvrtcProgram create_program(const Unit *unit, const cJSON *files, Arena *arena) {
    size_t count = 0;
    const char **names = arena_new(arena, json_count(files) + STAND_IN_COUNT, sizeof *names),
               **texts = arena_new(arena, json_count(files) + STAND_IN_COUNT, sizeof *texts);
    for (const cJSON *file = files->child; file; file = file->next, count++) {
        names[count] = json_string(file, "name", "");
        texts[count] = json_string(file, "text", "");
    }
    count = stand_ins_add(names, texts, count);
    Text source = {0};
    preamble_write(unit, &source);
    text_format(&source, "#line 1 \"%s\"\n%s\n\n", names[0], texts[0]);
    if (can_ask_signatures(unit))
        signature_declare(&source);
    nvrtcProgram program = NULL;
    /* The program's name is part of some symbols', so it is not the file's, which may be renamed. */
    nvrtcCreateProgram(&program, source.data, "tunefork.cu", (int)count - 1, texts + 1, names + 1);
    text_free(&source);
    for (size_t i = 0; i < unit->kernel_count; i++)
        nvrtcAddNameExpression(program, unit->kernels[i]);
    for (size_t i = 0; i < unit->symbol_count; i++)
        nvrtcAddNameExpression(program, arena_format(arena, "&%s", unit->symbols[i]));
    for (size_t i = 0; i < unit->kernel_count && can_ask_signatures(unit); i++)
        nvrtcAddNameExpression(program, signature_expression(arena, unit->kernels[i]));
    return program;
}

static void compile(const cJSON *request, const char *headers, Arena *arena, cJSON *reply) {
    Error error = {.message = "a compile request has no files"};
    Decoder decoder = {.arena = arena, .error = &error};
    Unit unit;
    unit_decode(&decoder, json_get(request, "unit"), &unit);
    const char *target = decode_string(&decoder, request, "target"), *path = decode_string(&decoder, request, "path");
    if (decoder.failed || !json_count(json_get(request, "files"))) {
        json_set_string(reply, "error", error.message);
        return;
    }
    if (!supports(target)) {
        json_set_string(reply, "error",
                        arena_format(arena, "NVRTC %s cannot compile for %s", full_version(arena), target));
        return;
    }
    nvrtcProgram program = create_program(&unit, json_get(request, "files"), arena);
    ToolkitReads reads = {.arena = arena, .folder = headers};
    nvrtcResult result = run_compiler(program, &unit, target, &reads);
    size_t log_bytes = 0;
    const char *log = fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog, arena, &log_bytes);
    if (reads.refused)
        json_set_string(
            reply, "log",
            arena_format(arena,
                         "error: %s is included in a way that tune cannot follow, so a change to it would go "
                         "unnoticed; name it in a plain #include, or in a simpler macro",
                         reads.refused));
    else if (result == NVRTC_SUCCESS)
        save_binary(program, &unit, log, path, &reads, reply);
    else
        json_set_string(reply, result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE ? "error" : "log",
                        *log ? listing_errors(log, arena) : nvrtcGetErrorString(result));
    json_set_bool(reply, "missing_file", result != NVRTC_SUCCESS && !reads.refused && listing_lacks_file(log));
    free((void *)reads.names);
    nvrtcDestroyProgram(&program);
}

int main(void) {
    setpriority(PRIO_PROCESS, 0, NICENESS);
    Channel channel = {.descriptor = CHANNEL_WORKER_DESCRIPTOR};
    Arena lasting = {0};
    const char *headers = toolkit_find_headers(&lasting);
    cJSON *reply = cJSON_CreateObject();
    json_set_string(reply, "nvrtc", full_version(&lasting));
    json_set_string(reply, "headers", headers ? headers : "");
    for (cJSON *request; channel_send(&channel, reply) && (request = channel_receive(&channel));) {
        Arena arena = {0};
        cJSON_Delete(reply);
        reply = cJSON_CreateObject();
        compile(request, headers, &arena, reply);
        cJSON_Delete(request);
        arena_free(&arena);
    }
    cJSON_Delete(reply);
    text_free(&channel.received);
    arena_free(&lasting);
    return 0;
}
