/* The JSON wrapper: what parses prints, in either style, as text that parses and then prints the same. */
#include "support.h"

void fuzz_one(const char *input, size_t length, Arena *arena) {
    (void)arena;
    Error error;
    cJSON *value = json_parse(input, length, &error);
    if (!value)
        fuzz_check_refusal(&error);
    Digest digests[2] = {0};
    for (JsonStyle style = JSON_COMPACT; value && style <= JSON_INDENTED; style++) {
        Text text = {0};
        json_print(&text, value, style);
        cJSON *again = json_parse(text.data, text.length, &error);
        REQUIRE(again != NULL);
        digests[style] = json_digest(again);
        cJSON_Delete(again);
        text_free(&text);
    }
    REQUIRE(digest_equal(digests[JSON_COMPACT], digests[JSON_INDENTED]));
    cJSON_Delete(value);
}
