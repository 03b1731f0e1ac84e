/* The journal under cuts, damage and its limits. */
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"
#include "store/journal.h"
#include "support/test.h"

#define PATH "journal.jsonl"

static bool collect(void *text, const cJSON *record, int64_t offset, Error *error) {
    (void)error;
    assert_int_equal(offset, ((Text *)text)->length);
    json_print(text, record, JSON_COMPACT);
    text_add(text, "\n");
    return true;
}

static void assert_reads_as(const char *expected) {
    Error error;
    Text text = {0};
    if (!journal_read(PATH, collect, &text, &error))
        fail_msg("%s", error.message);
    assert_string_equal(text_string(&text), expected);
    text_free(&text);
}

static void append(const char *task, const cJSON *records) {
    Error error;
    Journal journal;
    if (!journal_open(&journal, PATH, task, "gpu", &error))
        fail_msg("%s", error.message);
    for (const cJSON *record = records->child; record; record = record->next) {
        int64_t offset = 0;
        assert_true(journal_append(&journal, record, &offset, &error));
        assert_true(cJSON_Compare(test_keep(journal_record_at(&journal, offset, &error)), record, true));
    }
    /* Closing would wait for the disk, a thousand times over. */
    close(journal.descriptor);
}

static cJSON *random_records(Random *random, size_t count, size_t longest) {
    static const char *const pieces[] = {"a", "\n", "\"", "\\", "}", "{", "é", "\r", " "};
    cJSON *records = test_keep(cJSON_CreateArray());
    while (count--) {
        Text detail = {0};
        for (size_t length = random_below(random, longest); length--;)
            text_add(&detail, pieces[random_below(random, COUNT_OF(pieces))]);
        json_set_string(json_push(records, cJSON_CreateObject()), "detail", text_string(&detail));
        text_free(&detail);
    }
    return records;
}

static void check_cut(const char *task, const char *whole, size_t cut) {
    size_t header_length = strcspn(whole, "\n") + 1, kept = cut;
    while (kept && whole[kept - 1] != '\n')
        kept--;
    test_write(PATH, arena_slice(test_arena(), whole, cut));
    /* A header that lacks only its newline is whole. */
    assert_reads_as(arena_slice(test_arena(), whole, cut + 1 == header_length ? header_length : kept));
    append(task, test_json("[{\"after\":1}]"));
    assert_reads_as(test_format("%.*s{\"after\":1}\n", (int)(kept ? kept : header_length), whole));
}

DEFINE_TEST(a_cut_at_any_byte_costs_only_the_torn_record) {
    static const char *const tasks[] = {"plain", "{odd}"};
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        unlink(PATH);
        append(tasks[i], random_records(&(Random){i}, 4, 200));
        const char *whole = test_read(PATH);
        for (size_t cut = 0; cut <= strlen(whole); cut++)
            check_cut(tasks[i], whole, cut);
    }
}

DEFINE_TEST(so_does_a_cut_among_records_longer_than_a_read) {
    Random random = {7};
    append("long", random_records(&random, 4, 60000));
    const char *whole = test_read(PATH);
    for (int round = 0; round < 20; round++)
        check_cut("long", whole, random_below(&random, strlen(whole)));
}

DEFINE_TEST(an_endless_line_is_refused_at_the_stated_limit) {
    Error error;
    Text text = {0};
    assert_false(journal_read("/dev/zero", collect, &text, &error));
    assert_contains(error.message, "longer than the limit of 16 MB");
}

RUN_TESTS(TEST(a_cut_at_any_byte_costs_only_the_torn_record), TEST(so_does_a_cut_among_records_longer_than_a_read),
          TEST(an_endless_line_is_refused_at_the_stated_limit))
