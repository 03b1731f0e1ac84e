/* A T1 file, through to its first plan. */
#include "support.h"

void fuzz_one(const char *input, size_t length, Arena *arena) {
    Error error;
    if (fuzz_stays_inside(input))
        fuzz_use_space(space_load(fuzz_write("t1.json", input, length), &error), arena, &error);
}
