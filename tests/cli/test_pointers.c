/* A tensor is never read as another type in silence. Runs with the real compiler, and the fake GPU. */
#include <string.h>

#include "base/file.h"
#include "support/toy.h"

static void write_task(const char *code, const char *kernels, const char *changes) {
    toy_write("", "");
    use_real_compiler_and_fake_gpu();
    test_write("toy.cu", test_format("#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
                                     "__global__ void untyped(void *, float *, int, int) {}\n%s\n",
                                     code));
    test_write("toy.lua",
               test_format("local kernels = { %s }\n"
                           "local function run(kernel, x, t)\n"
                           "  return launch { source = 'toy.cu', kernel = kernel, grid = 1, block = 32, defines = {},\n"
                           "                  args = { x, t.y, 5000, 0 } }\n"
                           "end\n"
                           "local toy = { name = 'toy', shapes = { small = { n = 32 } }, params = { v = {} },\n"
                           "  tensors = function(s)\n"
                           "    local t = { y = output('f32', s.n) }\n"
                           "    for _, it in ipairs(kernels) do t[it[2]] = input(it[2], s.n):from(constant(1)) end\n"
                           "    return t\n"
                           "  end,\n"
                           "  reference = function(t) return run('untyped', nullptr, t) end,\n"
                           "  plan = function(p, s, t) return run(kernels[p.v][1], t[kernels[p.v][2]], t) end }\n"
                           "for v in ipairs(kernels) do toy.params.v[v] = v end\n%s\nreturn task(toy)\n",
                           kernels, changes));
}

DEFINE_TEST(each_reading_is_right_doubtful_or_wrong) {
    static const char *const cases[][3] = {
        {"f32", "float", "right"},
        {"f32", "void", "right"},
        {"f32", "char", "right"},
        {"f32", "unsigned char", "right"},
        {"f32", "float4", "right"},
        {"f32", "uint4", "right"},
        {"f32", "Pair", "right"},
        {"f32", "Undefined", "right"},
        {"f32", "Row", "right"},
        {"f16", "__half2", "right"},
        {"f16", "unsigned short", "right"},
        {"f16", "float4", "right"},
        {"bf16", "__nv_bfloat16", "right"},
        {"bf16", "unsigned", "right"},
        {"bf16", "uint4", "right"},
        {"i8", "unsigned", "right"},
        {"i8", "int", "right"},
        {"u8", "bool", "right"},
        {"i64", "long", "right"},
        {"f32", "unsigned", "doubtful"},
        {"f32", "int4", "doubtful"},
        {"f32", "double2", "doubtful"},
        {"bf16", "__half2", "doubtful"},
        {"i32", "unsigned", "doubtful"},
        {"i32", "float4", "doubtful"},
        {"u8", "float", "doubtful"},
        {"u16", "__half", "doubtful"},
        {"f32", "int", "wrong"},
        {"f32", "double", "wrong"},
        {"f32", "__half", "wrong"},
        {"f32", "unsigned short", "wrong"},
        {"f16", "float", "wrong"},
        {"bf16", "__half", "wrong"},
        {"f64", "Row", "wrong"},
        {"i32", "float", "wrong"},
        {"i32", "long long", "wrong"},
        {"i32", "bool", "wrong"},
        {"i64", "int", "wrong"},
    };
    const char *kernels = "", *code = "struct Pair { int x; float y; }; struct Undefined; typedef float Row[4];\n";
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        kernels = test_format("%s { 'k%zu', '%s' },", kernels, i, cases[i][0]);
        code = test_format("%s__global__ void k%zu(const %s *, float *, int, int) {}\n", code, i, cases[i][1]);
    }
    /* Every variant names every kernel, so that they share one compile. */
    write_task(code, kernels,
               "local plan = toy.plan\n"
               "toy.plan = function(p, s, t)\n"
               "  local steps = {}\n"
               "  for v, it in ipairs(kernels) do steps[v] = run(it[1], v == p.v and t[it[2]] or nullptr, t) end\n"
               "  return steps\n"
               "end");
    Run run = TOY("--strategy=exhaustive");
    toy_result(run);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const cJSON *trial = toy_trial((int)i + 1);
        bool said = strstr(run.err, test_format("warning: argument 1 of k%zu points to", i)) != NULL;
        const char *verdict = text_equal(json_string(trial, "outcome", ""), "refused") ? "wrong"
                              : said && json_get(trial, "warnings")                    ? "doubtful"
                                                                                       : "right";
        if (!text_equal(verdict, cases[i][2]))
            fail_msg("%s read as %s is %s: %s", cases[i][0], cases[i][1], verdict, test_json_text(trial));
    }
}

DEFINE_TEST(the_type_is_known_however_the_kernel_is_declared) {
    write_task("extern \"C\" __global__ void plain(const int *__restrict__ x, float *, int, int) {}\n"
               "struct Traits { using Index = int; };\n"
               "template <class T> __global__ void dependent(volatile typename T::Index *const, float *, int, int) {}\n"
               "namespace { __global__ void hidden(int *, float *, int, int) {} }\n",
               "{ 'plain', 'f32' }, { 'dependent<Traits>', 'f32' }, { '&hidden', 'f32' }, { 'plain', 'i32' }", "");
    assert_int_equal(toy_winner(toy_result(TOY())), 4);
    for (int v = 1; v <= 3; v++)
        assert_trial(v, "refused", "points to int, but the plan passes a tensor of f32");
    Run check = TUNE("check", "--space=toy.lua", "--compile=1");
    assert_status(check, 1);
    assert_contains(check.out, "argument 1 of plain points to int");
}

DEFINE_TEST(a_script_can_say_that_it_means_to_reinterpret) {
    const char *code = "__global__ void k(const int *, float *, int, int) {}", *kernels = "{ 'k', 'f32' }";
    write_task(code, kernels,
               "toy.reference = function(t) return run('k', t.f32, t) end\n"
               "toy.plan = function(p, s, t) return run('k', nullptr, t) end");
    assert_fails(TOY(), 2, "the reference cannot run: argument 1 of k points to int");
    write_task(code, kernels, "toy.plan = function(p, s, t) return run('k', t.f32:at(4), t) end");
    assert_status(TOY(), 1);
    write_task(code, kernels,
               "toy.plan = function(p, s, t)\n"
               "  return { run('k', reinterpret(t.f32:at(4)), t), run('k', scratch('f32', 8), t) }\n"
               "end");
    Run run = TOY();
    assert_int_equal(toy_winner(toy_result(run)), 1);
    assert_lacks(run.err, "points to");
    write_task(code, kernels, "toy.plan = function(p, s, t) return run('k', reinterpret(3), t) end");
    assert_fails(TOY(), 2, "what is reinterpreted must be a buffer");
}

RUN_TESTS(TEST(each_reading_is_right_doubtful_or_wrong), TEST(the_type_is_known_however_the_kernel_is_declared),
          TEST(a_script_can_say_that_it_means_to_reinterpret))
