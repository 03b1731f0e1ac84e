/* A journal: any that can be read can be appended to, and then has exactly one record more. */
#include <unistd.h>

#include "model/trial.h"
#include "store/store.h"
#include "support.h"

static bool count_record(void *count, const cJSON *record, int64_t offset, Error *error) {
    Arena arena = {0};
    Trial trial;
    trial_decode(&(Decoder){.arena = &arena, .error = error}, record, &trial);
    result_free(store_read_result(record, error));
    arena_free(&arena);
    *(size_t *)count += offset > 0;
    return true;
}

void fuzz_one(const char *input, size_t length, Arena *arena) {
    (void)arena;
    const char *path = fuzz_write("journal.jsonl", input, length);
    Error error;
    size_t before = 0, after = 0;
    if (!journal_read(path, count_record, &before, &error)) {
        fuzz_check_refusal(&error);
        return;
    }
    Winners winners;
    REQUIRE(store_load(&winners, (StorePaths){NULL, path}, &error));
    winners_free(&winners);
    Journal journal;
    cJSON *record = cJSON_CreateObject();
    REQUIRE(journal_open(&journal, path, "task", "gpu", &error) && journal_append(&journal, record, NULL, &error));
    close(journal.descriptor);
    cJSON_Delete(record);
    REQUIRE(journal_read(path, count_record, &after, &error) && after == before + 1);
}
