#include "schedule/capture.h"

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
#include "schedule/pipeline.h"

/* A live run holds the lock on its file, so one that can be locked was left by a run that was killed. */
static void remove_leftovers(const char *folder, Arena *arena) {
    size_t count = 0;
    char **names = file_list(arena, folder, &count);
    for (size_t i = 0; i < count; i++) {
        const char *path = path_join(arena, folder, names[i]);
        int descriptor = open(path, O_RDWR | O_CLOEXEC);
        if (descriptor >= 0 && flock(descriptor, LOCK_EX | LOCK_NB) == 0)
            unlink(path);
        if (descriptor >= 0)
            close(descriptor);
    }
}

/* It is hidden from other runs until it is locked. */
static bool create_file(Layouts *layouts, Error *error) {
    Arena arena = {0};
    const char *folder = path_join(&arena, install_cache(&arena), "inputs");
    char *hidden = path_join(&arena, folder, ".XXXXXX");
    bool created = file_make_folders(folder, error);
    if (created) {
        remove_leftovers(folder, &arena);
        layouts->inputs_descriptor = mkostemp(hidden, O_CLOEXEC);
        const char *path = path_join(&arena, folder, path_name(hidden) + 1);
        if (layouts->inputs_descriptor >= 0)
            flock(layouts->inputs_descriptor, LOCK_EX);
        created = (layouts->inputs_descriptor >= 0 && rename(hidden, path) == 0) ||
                  error_set(error, STATUS_ENVIRONMENT, "cannot make a file for the stages' inputs in %s: %s", folder,
                            strerror(errno));
        snprintf(layouts->inputs_path, sizeof layouts->inputs_path, "%s", created ? path : "");
    }
    arena_free(&arena);
    return created;
}

void capture_close(Layouts *layouts) {
    if (*layouts->inputs_path) {
        unlink(layouts->inputs_path);
        close(layouts->inputs_descriptor);
    }
}

/* The outline and every reference, all at once. */
static bool compile_all(Layout *layout, Venue *task, Error *error) {
    if (!layout->outline.compiler)
        build_start(&layout->outline, task->rig->compiler, &task->instance->device, true);
    for (bool all = false; !all && !interrupt_requested();) {
        all = build_check(&layout->outline);
        bool healthy = venue_prepare(task, error), compiled = false;
        for (size_t i = 0; healthy && i < layout->part_count; i++) {
            healthy = venue_compile(layout->parts[i]->venue, &compiled, error);
            all &= compiled;
        }
        all &= task->state == VENUE_READY;
        if (!healthy || !(all || (rig_advance(task->rig, error) && rig_wait(task->rig, error))))
            return false;
    }
    return true;
}

static cJSON *capture_request(const Layout *layout) {
    cJSON *request = cJSON_CreateObject(), *stages = json_set(request, "stages", cJSON_CreateObject());
    json_set_string(request, "request", "capture");
    json_set(json_set(request, "build", build_encode(&layout->outline)), "plan",
             plan_encode_outline(&layout->outline.plan));
    for (size_t i = 0; i < layout->part_count; i++) {
        const Part *part = layout->parts[i];
        json_set_bool(json_set(stages, venue_stage(part->venue), venue_problem_request(part->venue)), "save",
                      part->home == layout && !part->captured);
    }
    return request;
}

bool capture_layout(Layouts *layouts, Layout *layout, Error *error) {
    Venue *task = layouts->parts.list[0]->venue;
    Build *outline = &layout->outline;
    if ((!*layouts->inputs_path && !create_file(layouts, error)) || !compile_all(layout, task, error))
        return false;
    if (interrupt_requested())
        return true;
    if (outline->trial.outcome == OUTCOME_TIMED) {
        cJSON *reply = venue_ask(task, capture_request(layout), error);
        bool read =
            reply && (json_flag(reply, "captured") || pipeline_read_verdict(reply, OBJECTIVE_TIME, outline, error));
        cJSON_Delete(reply);
        if (!read)
            return false;
    }
    if (outline->trial.outcome != OUTCOME_TIMED)
        return layouts_break(layouts, layout, error) && layouts_fail(layouts, layout, &outline->trial, error);
    for (size_t i = 0; i < layout->part_count; i++)
        layout->parts[i]->captured |= layout->parts[i]->home == layout;
    return true;
}
