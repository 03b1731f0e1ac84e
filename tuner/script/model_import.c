#include "script/model_import.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/child.h"
#include "base/file.h"
#include "base/install.h"
#include "base/temporary.h"

#define PACKAGE "tuner/python/"

bool model_import_takes(const char *path) {
    return path_has_ending(path, ".py") || path_has_ending(path, ".pt2");
}

char *model_import_stem(Arena *arena, const char *path) {
    char *stem = arena_string(arena, path_name(path)), *dot = strrchr(stem, '.');
    if (dot && dot != stem)
        *dot = '\0';
    return stem;
}

static bool write_package(const char *folder, Arena *arena, Error *error) {
    for (const EmbeddedFile *file = embedded_files; file->name; file++)
        if (text_starts_with(file->name, PACKAGE) &&
            !file_replace(path_join(arena, folder, file->name + strlen(PACKAGE)), file->text, strlen(file->text),
                          FILE_DISPOSABLE, error))
            return false;
    return true;
}

static bool run_importer(const char *const *command, const char *path, cJSON *uncovered, Error *error) {
    enum { STATUS_NOT_RUN = 127 };
    Child child = {0};
    if (!child_start(&child, command, error))
        return false;
    SCOPED(json_free) cJSON *reply = channel_receive(&child.channel);
    SCOPED(text_free) Text cause = {0};
    int status = child_finish(&child, reply ? 0 : 5, &cause);
    bool done = reply && !json_get(reply, "error");
    if (!reply && status == STATUS_NOT_RUN)
        error_format(error, STATUS_ENVIRONMENT,
                     "%s needs Python with PyTorch, and %s cannot be run; set TUNEFORK_PYTHON to an interpreter", path,
                     command[0]);
    else if (!reply)
        error_format(error, STATUS_BAD_INPUT, "%s: Python ended while importing it, with %s", path, cause.data);
    else if (!done)
        error_format(error, json_get(reply, "uncovered") ? STATUS_BAD_INPUT : STATUS_ENVIRONMENT, "%s",
                     json_string(reply, "error", ""));
    const cJSON *names = uncovered ? json_get(reply, "uncovered") : NULL;
    JSON_EACH (name, names)
        json_push(uncovered, cJSON_Duplicate(name, false));
    return done;
}

const char *model_import(const char *path, const char *stem, cJSON *uncovered, Arena *arena, Error *error) {
    if (!file_exists(path))
        return error_null(error, STATUS_BAD_INPUT, "cannot find the model %s", path);
    const char *python = getenv("TUNEFORK_PYTHON"), *folder = temporary_name(arena, "model");
    if (!temporary_claim(folder, error))
        return NULL;
    const char *package = path_join(arena, folder, "python"), *start = path_join(arena, package, "run_importer.py");
    const char *command[] = {python && *python ? python : "python3", start, path, stem, folder, NULL};
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "importing %s\n", path);
    if (write_package(package, arena, error) && run_importer(command, path, uncovered, error))
        return folder;
    file_remove_folder(folder);
    return NULL;
}
