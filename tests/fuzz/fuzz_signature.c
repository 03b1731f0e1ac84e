/* A kernel's source, from which `tune init --kernel` drafts a script. */
#include <string.h>

#include "script/draft.h"
#include "support.h"

/* Whatever the source, it has a kernel k with no parameters. */
static cJSON *reflect(void *context, const Unit *unit, Error *error) {
    static const char ANSWER[] =
        "{\"kernels\": [{\"name\": \"k\", \"parameters\": [], \"most_threads\": 0}], \"constants\": []}";
    (void)context, (void)unit;
    return json_parse(ANSWER, strlen(ANSWER), error);
}

void fuzz_one(const char *input, size_t length, Arena *arena) {
    Error error;
    if (!fuzz_stays_inside(input))
        return;
    KernelDraft kernel = {.path = fuzz_write("kernel.cu", input, length), .task = "task", .reflect = reflect};
    if (!draft_from_kernel(&kernel, "task.lua", arena, &error))
        fuzz_check_refusal(&error);
}
