/* The include scanner. The input is both the source and a header that it may include. */
#include <string.h>

#include "script/source.h"
#include "support.h"

void fuzz_one(const char *input, size_t length, Arena *arena) {
    (void)arena;
    if (!fuzz_stays_inside(input))
        return;
    fuzz_write("lib/a.h", input, length);
    Error error;
    Sources *sources = sources_create(".");
    const Source *source = sources_load(
        sources, &(SourceRequest){.code = input, .folders = (const char *[]){"lib"}, .folder_count = 1}, &error);
    if (!source)
        fuzz_check_refusal(&error);
    else if (!strstr(input, "include"))
        REQUIRE(source->file_count == 1 && text_equal(source->files[0].text, input));
    sources_free(sources);
}
