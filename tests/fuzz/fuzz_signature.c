/* A kernel's source, from which `tune init --kernel` drafts a script. */
#include "script/draft.h"
#include "support.h"

void fuzz_one(const char *input, size_t length, Arena *arena) {
    Error error;
    if (fuzz_stays_inside(input) &&
        !draft_from_kernel(fuzz_write("kernel.cu", input, length), "task.lua", "task", arena, &error))
        fuzz_check_refusal(&error);
}
