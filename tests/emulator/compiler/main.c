/* Stands in for the compile worker, with the same requests. It compiles a unit for the host, into a Module. */
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/child.h"
#include "base/file.h"
#include "base/install.h"
#include "compile/preamble.h"
#include "compile/stand_ins.h"
#include "compiler/translate.h"
#include "gpu/support_plan.h"
#include "model/binary.h"
#include "runtime/module.h"

#define FILE_LIMIT_BYTES MEGABYTES(512)
static const char HEADERS[] = "tests/emulator/include", TWINS[] = "kernels/common/host";

/* Signed sums wrap, and any type may alias another, as kernels take for granted. A misaligned access traps, as it does
 * on a GPU. Without unique symbols, each load of a module has its own variables. */
static const char COMMAND[] =
    "g++ -x c++ -std=c++17 -O1 -march=native -w -Wno-narrowing -fmax-errors=3 -fno-diagnostics-show-caret -pipe "
    "-fwrapv -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error -fno-math-errno "
    "-fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-asynchronous-unwind-tables -fno-stack-protector "
    "-fPIC -fvisibility=hidden -fno-gnu-unique -nostdinc -nostdlib -shared -s";

/* One request. Its files are in memory, so that a worker that is killed leaves none behind. */
typedef struct {
    Arena arena;
    Unit unit;
    const char *target, *path;
    int *descriptors;
    size_t descriptor_count, descriptor_capacity;
} Job;

/* Returns a path that the compiler can open too. */
static const char *new_file(Job *job) {
    int descriptor = memfd_create("source", 0);
    ARRAY_PUSH(job->descriptors, job->descriptor_count, job->descriptor_capacity, descriptor);
    return arena_format(&job->arena, "/proc/self/fd/%d", descriptor);
}

static bool write_file(const char *path, const Text *text, Error *error) {
    int descriptor = open(path, O_WRONLY | O_CLOEXEC);
    bool written = file_write_all(descriptor, text->data, text->length);
    close(descriptor);
    return written || error_set(error, STATUS_ENVIRONMENT, "cannot keep a source in memory");
}

/* NULL unless the file is a header of kernels/common that has one. */
static const char *twin_of(Arena *arena, const char *name) {
    const char *twin = path_join(arena, install_data(arena, TWINS), path_name(name));
    return text_equal(path_name(path_folder(arena, name)), "common") && file_exists(twin) ? twin : NULL;
}

static bool mentions(const cJSON *files, const char *word) {
    JSON_EACH (file, files)
        if (strstr(json_string(file, "text", ""), word))
            return true;
    return false;
}

static void write_tables(const Unit *unit, const cJSON *files, Text *text) {
    /* The worker's own units list nothing, since the driver finds their kernels by name. */
    bool is_support = !unit->kernel_count && !unit->symbol_count;
    text_add(text, "\n#line 1 \"the plan's names\"\nconst EmulatorKernel emulator_kernels[] = {");
    for (size_t i = 0; i < (is_support ? SUPPORT_KERNEL_COUNT : unit->kernel_count); i++)
        if (!is_support || mentions(files, support_kernel_names[i]))
            text_format(text, "EMULATOR_KERNEL(%s), ", is_support ? support_kernel_names[i] : unit->kernels[i]);
    text_add(text, "{}};\nconst EmulatorSymbol emulator_symbols[] = {");
    for (size_t i = 0; i < unit->symbol_count; i++)
        text_format(text, "EMULATOR_SYMBOL(%s), ", unit->symbols[i]);
    text_add(text, "{}};\n");
}

/* Returns the path of the first. */
static const char *write_sources(Job *job, const cJSON *files, Error *error) {
    size_t capacity = json_count(files) + STAND_IN_COUNT, count = 0;
    const char **names = arena_new(&job->arena, capacity, sizeof *names),
               **texts = arena_new(&job->arena, capacity, sizeof *texts),
               **paths = arena_new(&job->arena, capacity, sizeof *paths);
    for (const cJSON *file = files->child; file; file = file->next, count++) {
        names[count] = json_string(file, "name", "");
        texts[count] = json_string(file, "text", "");
    }
    Includes includes = {names, paths, stand_ins_add(names, texts, count)};
    for (size_t i = 0; i < includes.count; i++)
        paths[i] = new_file(job);
    bool written = true;
    for (size_t i = 0; i < includes.count && written; i++) {
        Text text = {0};
        const char *twin = twin_of(&job->arena, names[i]);
        if (i == 0) {
            text_format(&text, "#define __CUDA_ARCH__ %ld0\n#include <cuda_builtins.h>\n",
                        strtol(job->target + strcspn(job->target, "0123456789"), NULL, 10));
            preamble_write(&job->unit, &text);
        }
        text_format(&text, "#line 1 \"%s\"\n", names[i]);
        translate(texts[i], &includes, twin != NULL, &text);
        if (twin)
            text_format(&text, "\n#include \"%s\"\n", twin);
        if (i == 0)
            write_tables(&job->unit, files, &text);
        written = write_file(paths[i], &text, error);
        text_free(&text);
    }
    return written ? paths[0] : NULL;
}

static bool run_compiler(Job *job, const char *source, const char *object, Error *error) {
    size_t count = 0;
    char **words = text_split(&job->arena, COMMAND, ' ', &count);
    const char *places[] = {"-I", install_data(&job->arena, HEADERS), source, "-o", object}, *log = new_file(job);
    const char **arguments =
        arena_new(&job->arena, count + COUNT_OF(places) + job->unit.option_count + 1, sizeof(char *));
    memcpy(arguments, words, count * sizeof *words);
    memcpy(arguments + count, places, sizeof places);
    count += COUNT_OF(places);
    /* NVRTC's other options change speed or rounding, and not meaning. */
    for (size_t i = 0; i < job->unit.option_count; i++)
        if (text_starts_with(job->unit.options[i], "-D") || strstr(job->unit.options[i], "-std="))
            arguments[count++] = job->unit.options[i];

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log, O_WRONLY | O_APPEND, 0);
    pid_t process = 0;
    int ending = 0, failure = posix_spawnp(&process, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure || waitpid(process, &ending, 0) < 0)
        return error_set(error, STATUS_ENVIRONMENT, "the emulator cannot run %s: %s", arguments[0], strerror(failure));
    Text said = {0};
    if (ending && file_read(log, FILE_LIMIT_BYTES, &said, error))
        error_format(error, STATUS_NO_RESULT, "%s", text_string(&said));
    text_free(&said);
    return !ending;
}

/* Structs are laid out alike on the host, so the real worker is asked for their members. */
static bool read_types(Job *job, const cJSON *request, Binary *typed, Error *error) {
    const char *folder = path_folder(&job->arena, install_program(&job->arena));
    Child child = {0};
    if (!child_start(&child, (const char *[]){path_join(&job->arena, folder, "../tune-compile-worker"), NULL}, error))
        return false;
    cJSON_Delete(channel_receive(&child.channel));
    SCOPED(json_free) cJSON *reply = channel_send(&child.channel, request) ? channel_receive(&child.channel) : NULL;
    child_stop(&child, NULL);
    return json_get(reply, "log") ? error_set(error, STATUS_NO_RESULT, "%s", json_string(reply, "log", ""))
                                  : binary_read(job->path, false, &job->arena, typed, error);
}

static bool save_binary(Job *job, const Text *image, const Binary *typed, Error *error) {
    Module module;
    if (!module_load(&module, image->data, error))
        return error_set(error, STATUS_NO_RESULT, "neither the emulator nor a twin defines a function: %s",
                         arena_string(&job->arena, error->message));
    const Unit *unit = &job->unit;
    Binary binary = {.kernels = arena_new(&job->arena, unit->kernel_count, sizeof(Kernel)),
                     .kernel_count = unit->kernel_count,
                     .lowered_symbols = arena_new(&job->arena, unit->symbol_count, sizeof(char *)),
                     .symbol_count = unit->symbol_count,
                     .warnings = "",
                     .cubin = image->data,
                     .cubin_bytes = image->length};
    for (size_t i = 0; i < unit->symbol_count; i++)
        binary.lowered_symbols[i] = module.symbols[i].name;
    for (size_t i = 0; i < unit->kernel_count; i++) {
        const EmulatorKernel *found = &module.kernels[i];
        Kernel *kernel = &binary.kernels[i];
        *kernel = (Kernel){.lowered_name = found->name, .parameter_count = (size_t)found->parameter_count};
        kernel->parameters = arena_new(&job->arena, kernel->parameter_count, sizeof(KernelParameter));
        for (size_t j = 0; j < kernel->parameter_count; j++)
            kernel->parameters[j] =
                (KernelParameter){.kind = (PassedKind)found->parameters[j].kind, .bytes = found->parameters[j].bytes};
        kernel->parameters = typed->kernels ? typed->kernels[i].parameters : kernel->parameters;
    }
    bool written = binary_write(job->path, &binary, error);
    module_unload(&module);
    return written;
}

/* Fails with STATUS_NO_RESULT when the unit is at fault. */
static bool compile(Job *job, const cJSON *request, Error *error) {
    Decoder decoder = {.arena = &job->arena, .error = error};
    unit_decode(&decoder, json_get(request, "unit"), &job->unit);
    job->target = decode_string(&decoder, request, "target");
    job->path = decode_string(&decoder, request, "path");
    const char *source = decoder.failed ? NULL : write_sources(job, json_get(request, "files"), error);
    const char *object_path = new_file(job);
    Text object = {0}, image = {0};
    bool compiled = source && run_compiler(job, source, object_path, error) &&
                    file_read(object_path, FILE_LIMIT_BYTES, &object, error);
    Binary typed = {0};
    module_pack(&image, &object);
    compiled = compiled && (!job->unit.needs_types || read_types(job, request, &typed, error)) &&
               save_binary(job, &image, &typed, error);
    text_free(&object);
    text_free(&image);
    return compiled;
}

static cJSON *answer(const cJSON *request) {
    Job job = {0};
    Error error;
    cJSON *reply = cJSON_CreateObject();
    if (!compile(&job, request, &error))
        json_set_string(reply, error.status == STATUS_NO_RESULT ? "log" : "error", error.message);
    for (size_t i = 0; i < job.descriptor_count; i++)
        close(job.descriptors[i]);
    free(job.descriptors);
    arena_free(&job.arena);
    return reply;
}

static Digest add_file(Digest digest, const char *path) {
    Text content = {0};
    Error ignored;
    file_read(path, FILE_LIMIT_BYTES, &content, &ignored);
    digest = digest_join(digest, digest_bytes(content.data, content.length));
    text_free(&content);
    return digest;
}

/* The version is part of each binary's key, so it covers all that a request leaves out. */
static cJSON *greeting(void) {
    Arena arena = {0};
    Digest digest = add_file((Digest){0}, install_program(&arena));
    const char *folders[] = {install_data(&arena, HEADERS), install_data(&arena, TWINS)};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        size_t count = 0;
        char **names = file_list(&arena, folders[i], &count);
        for (size_t j = 0; j < count; j++)
            digest = add_file(digest, path_join(&arena, folders[i], names[j]));
    }
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "nvrtc", arena_format(&arena, "emulated-%.8s", digest_text(digest).text));
    arena_free(&arena);
    return json;
}

int main(void) {
    Channel channel = {.descriptor = CHANNEL_WORKER_DESCRIPTOR};
    fcntl(channel.descriptor, F_SETFD, FD_CLOEXEC);
    cJSON *reply = greeting();
    for (cJSON *request; channel_send(&channel, reply) && (request = channel_receive(&channel));) {
        cJSON_Delete(reply);
        reply = answer(request);
        cJSON_Delete(request);
    }
    cJSON_Delete(reply);
    return 0;
}
