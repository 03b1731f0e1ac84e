#include "schedule/network/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/install.h"
#include "schedule/interrupt.h"
#include "schedule/verdict.h"

/* A live run holds the lock on its file, so one that can be locked was left by a run that was killed. */
static void remove_leftovers(const char *folder, Arena *arena) {
    for (char **name = file_list(arena, folder, NULL); *name; name++) {
        const char *path = path_join(arena, folder, *name);
        SCOPED(file_close) int lock = file_lock(path, LOCK_EX | LOCK_NB);
        if (lock >= 0)
            unlink(path);
    }
}

/* It is hidden from other runs until it is locked. */
static bool create_file(Sketches *sketches, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    const char *folder = path_join(&arena, install_cache(&arena), "inputs");
    char *hidden = path_join(&arena, folder, ".XXXXXX");
    if (!file_make_folders(folder, error))
        return false;
    remove_leftovers(folder, &arena);
    sketches->inputs_descriptor = mkostemp(hidden, O_CLOEXEC);
    if (sketches->inputs_descriptor >= 0)
        flock(sketches->inputs_descriptor, LOCK_EX);
    const char *path = path_join(&arena, folder, path_name(hidden) + 1);
    if (sketches->inputs_descriptor < 0 || rename(hidden, path) != 0)
        return error_set(error, STATUS_ENVIRONMENT, "cannot make a file for the stages' inputs in %s: %s", folder,
                         strerror(errno));
    snprintf(sketches->inputs_path, sizeof sketches->inputs_path, "%s", path);
    return true;
}

void capture_close(Sketches *sketches) {
    if (*sketches->inputs_path) {
        unlink(sketches->inputs_path);
        close(sketches->inputs_descriptor);
    }
}

/* The outline and every reference, all at once. */
static bool compile_all(Sketch *sketch, Testbed *task, Error *error) {
    if (!sketch->outline.compiler)
        build_start(&sketch->outline, task->workers->compiler, &task->instance->device, true);
    for (bool all = false; !all && !interrupt_requested();) {
        all = build_check(&sketch->outline);
        bool healthy = testbed_prepare(task, error), compiled = false;
        for (size_t i = 0; healthy && i < sketch->part_count; i++) {
            healthy = testbed_compile(sketch->parts[i]->testbed, &compiled, error);
            all &= compiled;
        }
        all &= task->state == TESTBED_READY;
        if (!healthy || !(all || (workers_advance(task->workers, error) && workers_wait(task->workers, error))))
            return false;
    }
    return true;
}

static cJSON *capture_request(const Sketch *sketch) {
    cJSON *request = cJSON_CreateObject(), *stages = json_set(request, "stages", cJSON_CreateObject());
    json_set_string(request, "request", "capture");
    json_set(json_set(request, "build", build_encode(&sketch->outline)), "plan",
             plan_encode_outline(&sketch->outline.plan));
    for (size_t i = 0; i < sketch->part_count; i++) {
        const Part *part = sketch->parts[i];
        json_set_bool(json_set(stages, testbed_stage(part->testbed), testbed_problem_request(part->testbed)), "save",
                      part->source == sketch && !part->captured);
    }
    return request;
}

bool capture_sketch(Sketches *sketches, Sketch *sketch, Error *error) {
    Testbed *task = sketches->parts.list[0]->testbed;
    Build *outline = &sketch->outline;
    if ((!*sketches->inputs_path && !create_file(sketches, error)) || !compile_all(sketch, task, error))
        return false;
    if (interrupt_requested())
        return true;
    if (outline->trial.outcome == OUTCOME_TIMED) {
        SCOPED(json_free) cJSON *reply = testbed_ask(task, capture_request(sketch), error);
        if (!reply || !(json_flag(reply, "captured") || verdict_read(reply, OBJECTIVE_TIME, outline, error)))
            return false;
    }
    if (outline->trial.outcome != OUTCOME_TIMED)
        return sketches_break(sketches, sketch, error) && sketches_fail(sketches, sketch, &outline->trial, error);
    for (size_t i = 0; i < sketch->part_count; i++)
        sketch->parts[i]->captured |= sketch->parts[i]->source == sketch;
    return true;
}
