/* A .npy or safetensors file, as a script's input. */
#include "support.h"

void fuzz_one(const char *input, size_t length, Arena *arena) {
    const char *script = arena_format(arena,
                                      "return task { name = 'file', shapes = { one = {} },\n"
                                      "  tensors = function()\n"
                                      "    return { x = input('f32', 2, 2):from(%s '%s'), y = output('f32', 1) }\n"
                                      "  end,\n"
                                      "  plan = function(p, s, t) return fill { buffer = t.y, value = 0 } end }",
                                      *input == '\x93' ? "npy" : "safetensors", fuzz_write("tensor", input, length));
    Error error;
    fuzz_use_space(space_load_text("file.lua", script, &error), arena, &error);
}
