#include "support/toy.h"

#include <stdio.h>
#include <string.h>

#include "base/file.h"

static const char script[] =
    "WRONG, FAULT, HANG, WRONG_IN_FINALS, LOSE_CONTEXT, REFUSED, FAULT_IN_FINALS = 1, 2, 3, 4, 5, 6, 7\n"
    "HANG_IN_FINALS, BREAK_DEVICE, BAD_ACCESS, RACE, WAIT = 8, 9, 10, 11, 12\n"
    "WRONG_IN_VETTING, WRONG_IF_DELAYED, HAZARD, HANG_AS_WITNESS, BAD_SHARED_ACCESS = 15, 16, 17, 18, 19\n"
    "local variants = { %s }\n"
    "local function run(it, t)\n"
    "  return launch { source = 'toy.cu', grid = 1, block = 32, shared_bytes = it.shared,\n"
    "                  args = { t.y, it[1], it[2] or 0 },\n"
    "                  defines = { CODE = it.code or 0, FATE = it.fate, UNUSED = it.unused } }\n"
    "end\n"
    "local toy = {\n"
    "  name = 'toy', shapes = { small = { n = 32 } },\n"
    "  tensors = function(s) return { y = output('f32', s.n) } end,\n"
    "  reference = function(t) return run({ 1000 }, t) end,\n"
    "  params = { v = {} },\n"
    "  plan = function(p, s, t) return run(variants[p.v], t) end,\n"
    "}\n"
    "local numbers = toy.params.v\n"
    "%s\n"
    "for v, it in ipairs(variants) do numbers[v], it.code = v, it.code or v end\n"
    "return task(toy)\n";

void toy_write(const char *variants, const char *changes) {
    test_write("toy.lua", test_format(script, variants, changes));
    test_write("toy.cu", "#include \"toy.cuh\"\n"
                         "__global__ void toy(float *y, int, int) { y[threadIdx.x] = CODE * factor; }\n");
    test_write("toy.cuh", "constexpr float factor = 2;\n");
    test_setenv("TUNEFORK_GPU_WORKER", test_program("fake_gpu_worker"));
    test_setenv("TUNEFORK_COMPILE_WORKER", test_program("fake_compile_worker"));
    test_setenv("TUNEFORK_SANITIZER", test_data("support/fake_sanitizer"));
    test_setenv("FAKE_LOG", test_path(TOY_LOG));
    test_setenv("FAKE_REAL_COMPILER", NULL);
}

const char *toy_valley(int count, int best) {
    return test_format("for v = 1, %d do variants[v] = { 5000 + 300 * math.abs(v - %d) } end\n", count, best);
}

cJSON *toy_result(Run run) {
    assert_status(run, 0);
    return test_json_at(test_json_lines(run.out), "0");
}

int toy_winner(const cJSON *result) {
    return test_json_at(result, "winner.config.v")->valueint;
}

cJSON *toy_stored(void) {
    return test_json_at(test_json(test_read(TOY_WINNERS)), "results.0");
}

cJSON *toy_trials(void) {
    const char *text = file_exists(TOY_JOURNAL) ? test_read(TOY_JOURNAL) : "", *end = strrchr(text, '\n');
    cJSON *records = test_json_lines(arena_slice(test_arena(), text, end ? (size_t)(end - text) : 0));
    for (cJSON *record = records->child, *next; record; record = next) {
        next = record->next;
        if (!text_equal(json_string(record, "record", ""), "trial"))
            cJSON_Delete(cJSON_DetachItemViaPointer(records, record));
    }
    return records;
}

cJSON *toy_trial(int v) {
    cJSON *latest = NULL;
    for (cJSON *trial = toy_trials()->child; trial; trial = trial->next)
        if (json_number(json_get(trial, "config"), "v", 0) == v)
            latest = trial;
    if (!latest)
        fail_msg("the journal has no trial of variant %d", v);
    return latest;
}

size_t toy_logged(const char *part) {
    size_t count = 0;
    for (const char *at = file_exists(TOY_LOG) ? test_read(TOY_LOG) : ""; (at = strstr(at, part)); at++)
        count++;
    return count;
}

void toy_check_json(const cJSON *json, const char *path, const char *expected, const char *file, int line) {
    const cJSON *value = test_json_at(json, path);
    if (text_equal(cJSON_IsString(value) ? value->valuestring : test_json_text(value), expected))
        return;
    fprintf(stderr, "%s is %s, not %s, in %s\n", path, test_json_text(value), expected, test_json_text(json));
    _fail(file, line);
}

void toy_check_failure(Run run, int status, const char *part, const char *file, int line) {
    run_check_status(run, status, file, line);
    test_check_contains(run.err, part, true, file, line);
}
