/* A task of one launch of k.cu's kernel, for the real compilers. */
#ifndef TUNEFORK_TESTS_ONE_KERNEL_H
#define TUNEFORK_TESTS_ONE_KERNEL_H

#include "base/file.h"
#include "compile/toolchain.h"
#include "support/toy.h"

/* `fields` are the launch's, beyond the usual ones, and are on line 6 of k.lua. */
static inline void write_launch(const char *code, const char *params, const char *fields) {
    use_real_compiler_and_fake_gpu();
    test_setenv("FAKE_SPANS", "hash");
    test_write("k.cu", code);
    test_write("k.lua",
               test_format("return task { name = 'k', shapes = { s = { n = 64 } }, params = { %s },\n"
                           "  tensors = function(s) return { x = input('f32', s.n), y = output('f32', s.n) } end,\n"
                           "  reference = variant {}, plan = function(p, s, t)\n"
                           "    local all = { source = 'k.cu', grid = 1, block = 64, args = { t.x, t.y } }\n"
                           "    local function usual(own) for k, v in pairs(own) do all[k] = v end return all end\n"
                           "    local step = launch(usual { %s })\n"
                           "    return step\n"
                           "  end }\n",
                           *params ? params : "v = { 1 }", fields));
}

static inline void use_nvcc(void) {
    test_setenv("TUNEFORK_NVCC", NULL);
    if (!toolchain_find_nvcc(test_arena()))
        skip();
}

#define CHECK(...) TUNE("check", "--space=k.lua", "--jobs=1", __VA_ARGS__)

static inline void assert_refused(const char *part) {
    Run run = CHECK("--compile=1");
    assert_status(run, 1);
    assert_contains(run.out, part);
}

#endif
