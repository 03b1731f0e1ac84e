#include "support/test.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/install.h"

typedef struct Deferred {
    void (*release)(void *);
    void *item;
    struct Deferred *earlier;
} Deferred;

static Arena arena;
static const char *folder;
static Deferred *latest;

Arena *test_arena(void) {
    return &arena;
}

void test_defer(void (*release)(void *), void *item) {
    Deferred *deferred = arena_new(&arena, 1, sizeof *deferred);
    *deferred = (Deferred){release, item, latest};
    latest = deferred;
}

typedef struct {
    const char *name, *value;
} Setting;

static void apply_setting(void *item) {
    const Setting *setting = item;
    if (setting->value)
        setenv(setting->name, setting->value, 1);
    else
        unsetenv(setting->name);
}

void test_setenv(const char *name, const char *value) {
    const char *old_value = getenv(name);
    Setting *old = arena_new(&arena, 1, sizeof *old);
    *old = (Setting){arena_string(&arena, name), old_value ? arena_string(&arena, old_value) : NULL};
    test_defer(apply_setting, old);
    apply_setting(&(Setting){name, value});
}

void test_apply_filter(void) {
    cmocka_set_test_filter(getenv("TUNEFORK_TEST"));
}

int test_open_sandbox(void **state) {
    (void)state;
    const char *temporary = getenv("TMPDIR");
    char *root = path_join(&arena, temporary && *temporary ? temporary : "/tmp", "tunefork-test-XXXXXX");
    if (!mkdtemp(root) || chdir(root) != 0)
        return -1;
    folder = path_resolve(&arena, ".");
    test_setenv("TUNEFORK_CACHE", test_path(".cache"));
    /* So that tests go alike with and without it. */
    test_setenv("TUNEFORK_NVCC", "");
    return 0;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

int test_close_sandbox(void **state) {
    (void)state;
    for (; latest; latest = latest->earlier)
        latest->release(latest->item);
    enum { OPEN_FOLDERS = 16 };
    int status = chdir("/") == 0 ? nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) : -1;
    arena_free(&arena);
    folder = NULL;
    return status;
}

const char *test_path(const char *name) {
    assert_non_null(folder);
    return path_join(&arena, folder, name);
}

const char *test_write(const char *name, const char *text) {
    Error error;
    const char *path = test_path(name);
    if (!file_replace(path, text, strlen(text), FILE_DISPOSABLE, &error))
        fail_msg("%s", error.message);
    return path;
}

static const char *keep_text(Text *text) {
    const char *kept = arena_slice(&arena, text_string(text), text->length);
    text_free(text);
    return kept;
}

const char *test_read(const char *path) {
    Error error;
    Text content = {0};
    bool done = file_read(path, MEGABYTES(256), &content, &error);
    const char *text = keep_text(&content);
    if (!done)
        fail_msg("%s", error.message);
    return text;
}

const char *test_data(const char *name) {
    const char *path = install_data(&arena, path_join(&arena, "tests", name));
    if (access(path, R_OK) != 0)
        fail_msg("there is no %s", path);
    return path;
}

const char *test_program(const char *name) {
    return path_join(&arena, path_folder(&arena, install_program(&arena)), name);
}

static void delete_json(void *json) {
    cJSON_Delete(json);
}

cJSON *test_keep(cJSON *json) {
    test_defer(delete_json, json);
    return json;
}

static cJSON *parse(const char *text) {
    Error error;
    cJSON *json = json_parse(text, strlen(text), &error);
    if (!json)
        fail_msg("%s:\n%s", error.message, text);
    return json;
}

cJSON *test_json(const char *text) {
    return test_keep(parse(text));
}

cJSON *test_json_lines(const char *text) {
    cJSON *array = test_keep(cJSON_CreateArray());
    size_t count = 0;
    char **lines = text_split(&arena, text, '\n', &count);
    for (size_t i = 0; i < count; i++)
        if (*lines[i])
            json_push(array, parse(lines[i]));
    return array;
}

const char *test_json_text(const cJSON *json) {
    Text text = {0};
    json_print(&text, json, JSON_COMPACT);
    return keep_text(&text);
}

cJSON *test_json_at(const cJSON *json, const char *path) {
    size_t count = 0;
    char **steps = text_split(&arena, path, '.', &count);
    cJSON *found = NULL;
    for (size_t i = 0; i < count; i++, json = found) {
        int64_t index = 0;
        bool indexed = cJSON_IsArray(json) && text_to_integer(steps[i], &index);
        found = indexed ? cJSON_GetArrayItem(json, (int)index) : json_get(json, steps[i]);
        if (!found)
            fail_msg("no '%s' of '%s' in %s", steps[i], path, test_json_text(json));
    }
    return found;
}

void test_check_contains(const char *text, const char *part, bool wanted, const char *file, int line) {
    if (text && (strstr(text, part) != NULL) == wanted)
        return;
    fprintf(stderr, "expected %s\"%s\" in:\n%s\n", wanted ? "" : "no ", part, text ? text : "(null)");
    _fail(file, line);
}
