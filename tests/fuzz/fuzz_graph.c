/* A graph file, through to its first plan. Its tensors are those of tests/fuzz/seeds/graph.json. */
#include "support.h"

void fuzz_one(const char *input, size_t length, Arena *arena) {
    Error error;
    fuzz_write("model.graph.json", input, length);
    const char *script = "return task { name = 'model', shapes = { example = {} },\n"
                         "  tensors = function() return { x = input('f32', 2, 4, 6), w = input('f32', 4, 4, 3),\n"
                         "    i = input('i64', 2):promised(integers(0, 1)), y = output('f32', 2, 4) } end,\n"
                         "  reference = graph('model.graph.json') }";
    fuzz_use_space(space_load_text("model.lua", script, &error), arena, &error);
}
