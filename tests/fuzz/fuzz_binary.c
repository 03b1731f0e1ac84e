/* A file of the cubin cache, given the right digest so that the rest is reached. */
#include "model/binary.h"
#include "support.h"

static bool header_is_ascii(const char *input, size_t length) {
    for (size_t i = 0; i < length && input[i] != '\n'; i++)
        if ((unsigned char)input[i] > 0x7F)
            return false;
    return true;
}

void fuzz_one(const char *input, size_t length, Arena *arena) {
    Digest digest = digest_bytes(input, length);
    Text file = {0};
    text_add_bytes(&file, &digest, sizeof digest);
    text_add_bytes(&file, input, length);
    Error error;
    Binary binary, written, again;
    if (binary_read(fuzz_write("unit.bin", file.data, file.length), true, arena, &binary, &error)) {
        /* The first writing replaces bytes that are not UTF-8, which no compiler puts in a name. */
        REQUIRE(binary_write("unit.bin", &binary, &error) && binary_read("unit.bin", true, arena, &written, &error));
        REQUIRE(!header_is_ascii(input, length) || digest_equal(binary.code_digest, written.code_digest));
        REQUIRE(binary_write("unit.bin", &written, &error) && binary_read("unit.bin", false, arena, &again, &error));
        REQUIRE(digest_equal(written.code_digest, again.code_digest) && binary.kernel_count == again.kernel_count);
    }
    text_free(&file);
}
