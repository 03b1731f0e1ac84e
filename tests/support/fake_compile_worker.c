/* Stands in for the compile worker, at once and with no NVRTC. Every kernel takes a pointer and two ints, and its
 * "cubin" is the digest of the unit's tokens, with its macros, except any named UNUSED. The macro FATE makes a compile
 * go otherwise:
 *
 *   error    it fails with a log        slow    it lasts for as long as the file SLOW_MARK exists
 *   crash    the compiler dies          unlucky it is killed, as from outside, if there is no file UNLUCKY_MARK yet
 *
 * FAKE_NVRTC is the version to report. FAKE_LOG gets a line for each compile: "compile pid=PROCESS SOURCE". With
 * FAKE_COMPILE_MS=500 a compile takes from half to one and a half times that, by the unit's hash.
 *
 * FAKE_REAL_COMPILER names a real worker, which gets every unit but the GPU worker's own kernels. Those take it longer
 * than most tests' all together, and the fake GPU never loads them. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/child.h"
#include "base/file.h"
#include "compile/tokens.h"
#include "model/binary.h"

#define SLOW_MARK "fake_compiler_is_slow"
#define UNLUCKY_MARK "fake_compiler_was_killed"

static bool is_fated(const Unit *unit, const char *define) {
    return text_find(define, unit->defines, unit->define_count) >= 0;
}

static void save_binary(const Unit *unit, const cJSON *request, Arena *arena, cJSON *reply) {
    static KernelParameter parameters[] = {
        {PASSED_INTEGER, .bytes = 8}, {PASSED_INTEGER, .bytes = 4}, {PASSED_INTEGER, .bytes = 4}};
    Text cubin = {0};
    size_t count = 0;
    SourceFile *files = arena_new(arena, json_count(json_get(request, "files")), sizeof *files);
    for (const cJSON *file = json_get(request, "files")->child; file; file = file->next)
        files[count++] = (SourceFile){json_string(file, "name", ""), json_string(file, "text", "")};
    text_add(&cubin, digest_text(tokens_digest(files, count)).text);
    for (size_t i = 0; i < unit->define_count; i++)
        if (!text_starts_with(unit->defines[i], "UNUSED="))
            text_add(&cubin, unit->defines[i]);
    Binary binary = {.kernels = arena_new(arena, unit->kernel_count, sizeof(Kernel)),
                     .kernel_count = unit->kernel_count,
                     .lowered_symbols = unit->symbols,
                     .symbol_count = unit->symbol_count,
                     .warnings = "",
                     .cubin = cubin.data,
                     .cubin_bytes = cubin.length};
    for (size_t i = 0; i < unit->kernel_count; i++)
        binary.kernels[i] = (Kernel){.lowered_name = unit->kernels[i],
                                     .registers = 16,
                                     .parameters = parameters,
                                     .parameter_count = COUNT_OF(parameters)};
    Error error;
    if (!binary_write(json_string(request, "path", ""), &binary, &error))
        json_set_string(reply, "error", error.message);
    text_free(&cubin);
}

static void compile(const cJSON *request, Arena *arena, cJSON *reply) {
    Error error;
    Unit unit;
    unit_decode(&(Decoder){.arena = arena, .error = &error}, json_get(request, "unit"), &unit);
    const char *log_path = getenv("FAKE_LOG");
    FILE *log = log_path ? fopen(log_path, "a") : NULL;
    if (log) {
        fprintf(log, "compile pid=%d %s\n", (int)getpid(), unit.source.name);
        fclose(log);
    }
    const char *usual_ms = getenv("FAKE_COMPILE_MS");
    if (usual_ms)
        usleep(
            (useconds_t)(strtod(usual_ms, NULL) * (double)(500 + json_digest(json_get(request, "unit")).low % 1000)));
    while (is_fated(&unit, "FATE=slow") && file_exists(SLOW_MARK))
        usleep(2000);
    if (is_fated(&unit, "FATE=crash")) {
        fputs("pretending to run out of stack\n", stderr);
        _exit(1);
    }
    if (is_fated(&unit, "FATE=unlucky") && !file_exists(UNLUCKY_MARK) &&
        file_replace(UNLUCKY_MARK, "", 0, FILE_DISPOSABLE, &error))
        raise(SIGKILL);
    if (is_fated(&unit, "FATE=error"))
        json_set_string(reply, "log", "error: pretending not to compile");
    else
        save_binary(&unit, request, arena, reply);
}

static cJSON *answer_to(const cJSON *request, Child *real) {
    const cJSON *first_file = json_first(json_get(request, "files"));
    if (real->process && !text_equal(json_string(first_file, "name", ""), "support.cu"))
        return channel_send(&real->channel, request) ? channel_receive(&real->channel) : NULL;
    SCOPED(arena_free) Arena arena = {0};
    cJSON *answer = cJSON_CreateObject();
    compile(request, &arena, answer);
    return answer;
}

static cJSON *greeting(Child *real) {
    const char *version = getenv("FAKE_NVRTC"), *program = getenv("FAKE_REAL_COMPILER");
    if (program)
        return child_start(real, (const char *const[]){program, NULL}, &(Error){0}) ? channel_receive(&real->channel)
                                                                                    : NULL;
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "nvrtc", version ? version : "fake");
    return json;
}

int main(void) {
    Channel channel = {.descriptor = CHANNEL_WORKER_DESCRIPTOR};
    Child real = {0};
    cJSON *answer = greeting(&real), *request = NULL;
    while (answer && channel_send(&channel, answer) && (request = channel_receive(&channel))) {
        cJSON_Delete(answer);
        answer = answer_to(request, &real);
        cJSON_Delete(request);
    }
    cJSON_Delete(answer);
    child_stop(&real, NULL);
    text_free(&channel.received);
    return 0;
}
