#include "support.h"

#include <sanitizer/common_interface_defs.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

/* How Lua names a place in the tuner's own code. */
#define OWN_CHUNKS "tunefork:"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

/* scripts/check/fuzz points TMPDIR at a folder that it removes. */
static void enter_temporary_folder(Arena *arena) {
    Error error;
    const char *temporary = getenv("TMPDIR");
    char *root = path_join(arena, temporary ? temporary : "/tmp", "tunefork-fuzz-XXXXXX");
    REQUIRE(mkdtemp(root) && chdir(root) == 0 && file_make_folders("a/b/c", &error) && chdir("a/b/c") == 0);
    setenv("TUNEFORK_CACHE", root, 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    static bool entered;
    Arena arena = {0};
    if (!entered)
        enter_temporary_folder(&arena);
    entered = true;
    /* Not in the arena, where a read past its end would go unseen. */
    char *input = memcpy(memory_new(length + 1, 1), bytes, length);
    /* A message may quote the input. */
    if (!memmem(input, length, OWN_CHUNKS, strlen(OWN_CHUNKS)))
        fuzz_one(input, length, &arena);
    free(input);
    arena_free(&arena);
    return 0;
}

void fuzz_require(bool holds, const char *condition, const char *detail) {
    if (holds)
        return;
    /* Standard error is closed, to keep the tuner's warnings out of the log. */
    __sanitizer_report_error_summary(arena_format(&(Arena){0}, "does not hold: %s %s", condition, detail));
    abort();
}

void fuzz_check_refusal(const Error *error) {
    fuzz_require(error->status == STATUS_BAD_INPUT && *error->message && !strstr(error->message, OWN_CHUNKS),
                 "a clear refusal:", error->message);
}

const char *fuzz_write(const char *name, const char *bytes, size_t length) {
    Error error;
    unlink(name);
    REQUIRE(file_replace(name, bytes, length, FILE_DISPOSABLE, &error));
    return name;
}

bool fuzz_stays_inside(const char *text) {
    const char *up = strstr(text, "..");
    return !strstr(text, "\"/") && !strstr(text, "</") && !strstr(text, "\\/") && !strstr(text, "\\u") &&
           !(up && strstr(up + 1, ".."));
}

void fuzz_use_space(Space *space, Arena *arena, Error *error) {
    Device device;
    Shape shape;
    Plan plan;
    Instance *instance =
        space && device_typical("sm_90", &device, error) && space_shape(space, space->shape_names[0], &shape, error)
            ? instance_open(space, &shape, PRECISION_FP32, &device, WHOLE_SPACE, error)
            : NULL;
    if (!instance ||
        (instance->default_config && !instance_plan(instance, instance->default_config, arena, &plan, error)))
        fuzz_check_refusal(error);
    instance_close(instance);
    space_free(space);
}

Space *fuzz_sample_space(void) {
    Error error;
    Space *space = space_load_text(
        "sample.lua",
        "local function plan(p, s, t) return launch { code = '', kernel = 'k', grid = s.n, block = 32 } end\n"
        "return task { name = 'sample', shapes = { small = { n = 32 } }, shape_defaults = { m = 1 },\n"
        "  tensors = function(s) return { y = output('f32', s.n, s.m) } end,\n"
        "  families = { plain = { params = { block = { 32, 64 }, fast = { true, false } }, plan = plan },\n"
        "               tiled = { params = { block = { 64 }, order = { 'rows', 0.5 } }, plan = plan } } }",
        &error);
    fuzz_require(space != NULL, "the sample loads:", space ? "" : error.message);
    return space;
}
