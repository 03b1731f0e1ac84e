/* Exported C headers, compiled and run against a mock driver that prints what it is asked. */
#include <stdlib.h>
#include <string.h>

#include "support/run.h"

static const char *probe(void) {
    return test_data("data/export/probe.lua");
}

static void tune_probe(const char *gpus, const char *precision) {
    use_cached_cubins_and_fake_gpu();
    test_setenv("FAKE_SPANS", "hash");
    test_setenv("FAKE_GPUS", gpus);
    assert_status(TUNE("--space", probe(), "--gpu", "all", "--precision", precision), 0);
}

static const char *mock_driver(void) {
    static bool is_made;
    const char *object = test_program("mock_cuda.o");
    if (!is_made)
        assert_status(RUN("cc", "-c", test_data("data/export/mock_cuda.c"), "-o", object), 0);
    is_made = true;
    return object;
}

static void build_driver(void) {
    test_setenv("C_INCLUDE_PATH", CUDA_INCLUDE_FOLDERS);
    assert_status(TUNE("export", "--space", probe(), "--family", "tuned", "--format", "c", "-o", "probe.h"), 0);
    assert_status(RUN("cc", "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsanitize=address,undefined",
                      "-pthread", "-I.", test_data("data/export/drive.c"), mock_driver(), "-o", "drive"),
                  0);
}

static const char *printed(Run run) {
    assert_status(run, 0);
    return run.out;
}
#define DRIVE(...) printed(RUN("./drive", __VA_ARGS__))

static void check_tuned_plan(void) {
    assert_string_equal(DRIVE("1000", "1", "0", "1", "refusals"),
                        "small, fp32: tuned; 65536 bytes\n"
                        "1: wait 1\n"
                        "1: set8 1000000 ff 1000\n"
                        "1: set16 1000400 3c00 2\n"
                        "1: set32 1000500 3f800000 1000\n"
                        "1: set32 100ff00 0 1x3 by 8\n"
                        "1: set32 100ff04 3ff00000 1x3 by 8\n"
                        "1: copy b00 to d00 4000\n"
                        "1: copy a00 to c000 16\n"
                        "1: first<<<2,8,1 128,1,1 4000>>> b00 10014a0 fffffe0d 3e8 3f000000\n"
                        "1: second+large+shared<<<16,1,1 32,1,1 0>>> cluster 16,1,1 dependent=1 "
                        "map(tf32 0x1000500 16x1000 by 64 box 16x8 by 1x1 swizzle64 promote128) d00 0 "
                        "3e8,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,map(f32 0xb00 4x1 by 16 box 4x1 by 1x1 promote128)\n"
                        "1: record 1\n"
                        "refusals 1 1 1 1 1 1 1\n"
                        "status 0, 0 left\n");
}

static void check_general_plan(void) {
    const char *log = DRIVE("20000", "3", "2", "1");
    assert_contains(log, "general, fp32: general; 1300736 bytes\n");
    assert_contains(log, "first<<<2,313,1 64,1,1 80000>>> b00 1018880 ffffd8f1 ea60 3f000000\n");
    assert_contains(log, "cluster 2,1,1 dependent=1 cooperative=1 map(tf32 0x1005000 16x20000 by 64 ");
    assert_contains(DRIVE("7", "1", "0", "1"), "first<<<2,1,1 64,1,1 64>>> b00 100021c fffffffe 7 ");
    assert_contains(DRIVE("58112", "1", "0", "1"), "64,1,1 232448>>>");
    /* A constraint, an empty tensor, a negative size, too much shared memory, and two overflows. */
    const char *const refused[][2] = {
        {"11", "1"}, {"0", "1"}, {"-2", "1"}, {"58114", "1"}, {"4", "9007199254740992"}, {"9223372036854775806", "1"}};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_string_equal(DRIVE(refused[i][0], refused[i][1], "0", "1"), "status 801, 0 left\n");
}

static void check_turns(void) {
    const char *log = DRIVE("1000", "1", "0", "100", "101", "2");
    assert_contains(log, "bytes\n100: wait 1 external\n100: set8");
    assert_contains(log, "100: record 1 external\n100: record 2\n101: wait 2\n101: wait 1 external\n");
    assert_contains(log, "101: record 2\n2: wait 1\n2: set8");
    size_t count = 0, turns = 0, replays = 0;
    char **lines = text_split(test_arena(), DRIVE("1000", "1", "0", "threads"), '\n', &count), owner = 0;
    for (size_t i = 1; !text_starts_with(lines[i], "status"); i++) {
        if (strstr(lines[i], "graph 7")) {
            replays++;
            assert_false(owner);
            continue;
        }
        if (strstr(lines[i], "second"))
            assert_contains(lines[i], " map(tf32 0x1000500 16x1000 by 64 box 16x8 by 1x1 swizzle64 promote128) d00 0");
        turns += strstr(lines[i], "wait") != NULL;
        assert_true(strstr(lines[i], "wait") ? !owner : *lines[i] == owner);
        owner = (char)(strstr(lines[i], "record") ? 0 : *lines[i]);
    }
    assert_int_equal(turns, 800);
    assert_int_equal(replays, 800);
}

/* What a run of `drive` asked for its last launch, which is on stream 2. */
static const char *last_launch(const char *log) {
    assert_contains(log, "2: wait");
    return strstr(log, "2: wait");
}

static void check_repeats(void) {
    const char *first = last_launch(DRIVE("2000", "1", "0", "2"));
    assert_string_equal(last_launch(DRIVE("2000", "1", "0", "1", "2")), first);
    assert_string_equal(last_launch(DRIVE("2000", "1", "0", "1", "refusals", "2")), first);
    assert_string_equal(last_launch(DRIVE("2000", "1", "0", "1", "grow", "2")),
                        last_launch(DRIVE("4000", "1", "0", "2")));
    const char *moved = last_launch(DRIVE("2000", "1", "0", "1", "move", "2"));
    assert_contains(moved, ">>> e00 ");
    assert_string_equal(moved, last_launch(DRIVE("2000", "1", "0", "move", "2")));
    assert_contains(moved, "map(tf32 0xf00");
    assert_string_equal(last_launch(DRIVE("2000", "1", "0", "1", "move", "1", "refusals", "move", "1", "move", "2")),
                        last_launch(DRIVE("2000", "1", "0", "move", "move", "move", "2")));
}

DEFINE_TEST(the_driver_is_asked_for_the_plan_and_for_nothing_invalid) {
    tune_probe("sm_90", "fp32");
    build_driver();
    check_tuned_plan();
    check_general_plan();
    check_turns();
    check_repeats();
}

DEFINE_TEST(dispatch_follows_the_gpu_and_never_loosens_the_class) {
    tune_probe("sm_90:A", "tf32");
    tune_probe("sm_90:B", "fp32,fp16");
    build_driver();
    test_setenv("MOCK_GPU", "90 132 232448 A");
    assert_contains(DRIVE("1000", "1", "0"), "status 801");
    assert_contains(DRIVE("1000", "1", "2"), "small, tf32");
    assert_contains(DRIVE("1000", "1", "3"), "status 801");
    assert_contains(DRIVE("1000", "1", "4"), "small, tf32");
    assert_contains(DRIVE("1000", "1", "5"), "status 1,");
    test_setenv("MOCK_GPU", "90 132 232448 B");
    assert_contains(DRIVE("1000", "1", "1"), "small, fp32");
    assert_contains(DRIVE("1000", "1", "2"), "small, fp16");
    assert_contains(DRIVE("1000", "1", "4"), "small, fp32");
    test_setenv("MOCK_GPU", "90 132 232448 their equal");
    assert_contains(DRIVE("1000", "1", "2"), "small, tf32");
    test_setenv("MOCK_GPU", "90 114 232448 B");
    assert_contains(DRIVE("1000", "1", "2"), "small, fp16");
    /* The general variant has a cooperative launch of 16 blocks. */
    assert_contains(DRIVE("2000", "1", "2"), "general, fp32");
    test_setenv("MOCK_GPU", "90 15 232448 B");
    assert_contains(DRIVE("2000", "1", "2"), "status 801");
    const char *const others[] = {"90 132 101376 B", "80 132 232448 B"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        test_setenv("MOCK_GPU", others[i]);
        assert_string_equal(DRIVE("1000", "1", "2"), "status 209, 0 left\n");
    }
}

DEFINE_TEST(fp64_serves_every_class_and_the_two_narrow_ones_only_themselves) {
    tune_probe("sm_90:A", "fp64,bf16");
    tune_probe("sm_90:B", "fp16,bf16");
    build_driver();
    /* In the order of the enumeration: fp32, tf32, fp16, fp64, bf16. */
    const char *const wanted[] = {"small, fp64", "small, fp64", "small, fp64", "small, fp64", "small, bf16"};
    test_setenv("MOCK_GPU", "90 132 232448 A");
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        assert_contains(DRIVE("1000", "1", test_format("%zu", i)), wanted[i]);
    test_setenv("MOCK_GPU", "90 132 232448 B");
    assert_contains(DRIVE("2000", "1", "2"), "general, fp16");
    assert_contains(DRIVE("2000", "1", "4"), "general, bf16");
    assert_contains(DRIVE("2000", "1", "1"), "status 801");
}

DEFINE_TEST(a_driver_older_than_the_cubins_is_refused) {
    tune_probe("sm_90", "fp32");
    build_driver();
    const char *header = test_read("probe.h");
    assert_contains(header, "Compiled here with NVRTC ");
    long major = strtol(strstr(header, "here with NVRTC ") + strlen("here with NVRTC "), NULL, 10);
    assert_contains(header, test_format("The cubins need a driver for CUDA %ld.0 or later", major));
    test_setenv("MOCK_DRIVER", test_format("%ld", 1000 * major - 910));
    assert_string_equal(DRIVE("1000", "1", "0", "1"), "status 803, 0 left\n");
    test_setenv("MOCK_DRIVER", test_format("%ld", 1000 * major));
    assert_contains(DRIVE("1000", "1", "0", "1"), "status 0, 0 left\n");
}

/* Builds ./launch N, which launches the task `root` once and prints the status. */
static void build_launch(const char *script, const char *format) {
    use_cached_cubins_and_fake_gpu();
    test_setenv("CPATH", CUDA_INCLUDE_FOLDERS);
    assert_status(TUNE("--space", script, "--gpu", "0"), 0);
    assert_status(TUNE("export", "--space", script, "--format", format, "-o", "root.h"), 0);
    test_write("launch.cpp", "#include <cuda_runtime_api.h>\n#include <stdio.h>\n#include \"root.h\"\n"
                             "cudaError_t cudaFree(void *) { puts(\"context\"); return cudaSuccess; }\n"
                             "int main(int, char **words) {\n"
                             "root_handle *handle; root_shape shape = {atoi(words[1])};\n"
                             "root_tensors tensors = {(void *)0xa00, (void *)0xb00};\n"
                             "if (root_load(&handle)) return puts(\"refused\") < 0;\n"
                             "if (getenv(\"MOCK_GPU\")) puts(root_tuned_on(handle));\n"
                             "printf(\"status %d\", root_launch(handle, &shape, ROOT_FP32, &tensors, (void *)0xf00, "
                             "256, 0)); }\n");
    assert_status(RUN("c++", "-std=c++17", "-Wall", "-Werror", "launch.cpp", mock_driver(), "-o", "launch"), 0);
}

DEFINE_TEST(structs_and_arrays_of_pointers_are_passed_as_the_compiler_lays_them_out) {
    test_write("root.cu",
               "struct Base { char tag; const float *x; };\n"
               "struct View : Base { short pair[2]; int n; bool on; alignas(16) float2 gain; double bias; };\n"
               "struct Empty {};\n"
               "extern \"C\" __global__ void root(int3 sizes, Empty, View view, float **ys) {}\n");
    const char *script = test_write(
        "root.lua",
        "return task { name = 'root', shapes = { s = { n = 64 } }, params = { v = { 1 } }, general = {},\n"
        "  tensors = function(s) return { x = input('f32', s.n), y = output('f32', s.n) } end,\n"
        "  reference = function(t) return { y = t.x } end,\n"
        "  plan = function(p, s, t) return launch { source = 'root.cu', grid = 1, block = 32, args = {\n"
        "    { 7, -s.n, s.n }, {}, { i8(1), t.x:at(1), { i16(-2), i16(s.n) }, s.n, true, { 1.0, 2.0 }, f64(2) },\n"
        "    pointers { t.y, t.x } } } end }");
    build_launch(script, "c");
    assert_contains(printed(RUN("./launch", "64")),
                    ">>> f00 b00 a00\n0: root<<<1,1,1 32,1,1 0>>> 7,ffffffc0,40 0 "
                    "1,0,a04,0,40fffe,40,1,0,3f800000,40000000,0,40000000 f00\nstatus 0");
    assert_contains(printed(RUN("./launch", "5")),
                    " 7,fffffffb,5 0 1,0,a04,0,5fffe,5,1,0,3f800000,40000000,0,40000000 ");
}

static const char *cubins_of(const char *header) {
    assert_contains(header, "root_cubin_0[]");
    const char *start = strstr(header, "root_cubin_0[]");
    return arena_slice(test_arena(), start, (size_t)(strstr(start, "root_cubins[]") - start));
}

DEFINE_TEST(a_cuda_header_runs_the_validated_cubins_and_only_shows_their_source) {
    const char *script = test_data("data/export/unportable.lua");
    test_setenv("FAKE_SPANS", "hash");
    build_launch(script, "cuda");
    assert_string_equal(printed(RUN("./launch", "64")), "context\n0: root<<<1,1,1 64,1,1 0>>> a00 b00\nstatus 0");
    const char *header = test_read("root.h");
    assert_string_equal(cubins_of(header),
                        cubins_of(printed(TUNE("export", "--space", script, "--format", "c", "-o", "-"))));
    assert_contains(header, " -DNDEBUG --ftz=true\n");
    assert_contains(header, "\n// extern \"C\" __global__ void root(const float *x, float *y) {\n");
    assert_contains(header, "#define ROOT_NVCC_OPTIONS \"\"\n");
    assert_lacks(printed(RUN("c++", "-E", "-x", "c++", "root.h")), "hsqrt");
}

/* The fake worker takes a second integer of 1 for a wrong answer. */
static void write_root(const char *declarations, const char *body, const char *general) {
    test_write(
        "root.lua",
        test_format("return task { name = 'root', shapes = { a = { n = 64 } }, baseline = false, %s\n"
                    "tensors = function(s) return { x = input('f32', s.n), y = output('f32', s.n) } end,\n"
                    "reference = function(t) return { y = ref.relu(t.x) } end, params = { act = { 0, 1 } },\n"
                    "plan = function(p, s, t) return launch { grid = 1, block = 32, args = { t.y, 1000, p.act },\n"
                    "kernel = 'k', code = [[%s\n__global__ void k(float *y, int i, int) { %s }]] } end }",
                    general, declarations, body));
}

DEFINE_TEST(launches_take_turns_only_where_a_device_variable_is_written) {
    const char *const writers[][2] = {{"__device__ unsigned done = 0;", "if (atomicInc(&done, 9) == 9) *y = i;"},
                                      {"", "static float sums[4] = {1}; *y = sums[i] += *y;"}};
    for (size_t i = 0; i < COUNT_OF(writers); i++) {
        write_root(writers[i][0], writers[i][1], "");
        build_launch("root.lua", "c");
        assert_string_equal(printed(RUN("./launch", "64")),
                            "0: wait 1\n0: _Z1kPfii<<<1,1,1 32,1,1 0>>> b00 3e8 0\n0: record 1\nstatus 0");
    }
    write_root("__device__ float table[] = {1, 2};", "assert(i); printf(\"%d\", i); *y = table[i] + sin((double)*y);",
               "");
    build_launch("root.lua", "c");
    assert_string_equal(printed(RUN("./launch", "64")), "0: _Z1kPfii<<<1,1,1 32,1,1 0>>> b00 3e8 0\nstatus 0");
}

DEFINE_TEST(no_format_runs_a_general_variant_that_failed) {
    const char *const formats[] = {"c", "cuda"};
    for (int fails = 0; fails < 2; fails++) {
        write_root("", "*y = i;", test_format("general = { config = { act = %d } },", fails));
        for (size_t i = 0; i < COUNT_OF(formats); i++) {
            build_launch("root.lua", formats[i]);
            assert_contains(printed(RUN("./launch", "64")), "status 0");
            assert_contains(printed(RUN("./launch", "63")), fails ? "status 801" : "status 0");
        }
        Run module = TUNE("export", "--space", "root.lua", "--format", "torch", "-o", "-");
        assert_int_equal(strstr(printed(module), "\"general, ") == NULL, fails);
        assert_int_equal(strstr(module.err, "only tuned shapes will run") != NULL, fails);
    }
}

/* `fields` are those of its one launch, and `more` those of the task. */
static void build_for_cards(const char *fields, const char *more) {
    static int number;
    test_write("root.lua",
               test_format("return task { name = 'root', shapes = { a = { n = 64 } }, baseline = false, %s\n"
                           "tensors = function(s) return { x = input('f32', s.n), y = output('f32', s.n) } end,\n"
                           "reference = function(t) return { y = ref.relu(t.x) } end,\n"
                           "plan = function(p, s, t, device) local sms, fields = device.sm_count, { grid = 1,\n"
                           "block = 32, kernel = 'k', args = { t.y, %d, 0 },\n"
                           "code = [[extern \"C\" __global__ void k(float *y, int i, int) { *y = i; }]] }\n"
                           "%s; return launch(fields) end }",
                           more, 1000 + number++, fields));
    build_launch("root.lua", "c");
}

static const char *launch_on(int sm_count, const char *n) {
    test_setenv("MOCK_GPU", test_format("90 %d 232448 another card", sm_count));
    return printed(RUN("./launch", n));
}

DEFINE_TEST(another_card_runs_a_plan_only_as_it_was_validated) {
    build_for_cards("", "");
    assert_contains(launch_on(114, "64"), "a typical H100\n0: k<<<1,");
    build_for_cards("fields.grid = math.min(2 * sms, 4 * s.n)", "general = {},");
    assert_contains(launch_on(114, "64"), "k<<<228,");
    assert_contains(launch_on(114, "50"), "k<<<200,");
    assert_contains(launch_on(144, "100"), "k<<<264,");

    /* Wrong as planned for fewer, but for those that leave the grid as it is. */
    build_for_cards("fields.grid = math.min(sms, 120); fields.args[3] = 15 * (1 - fields.grid // 120)", "");
    assert_contains(test_read("root.h"), "as planned for 113 multiprocessors, main is not valid");
    assert_string_equal(launch_on(114, "64"), "refused\n");
    assert_contains(launch_on(120, "64"), "k<<<120,");

    build_for_cards("", "constraints = { fits = function(device) return device.sm_count >= 128 end },");
    assert_string_equal(launch_on(127, "64"), "refused\n");
    assert_contains(launch_on(128, "64"), "status 0");
}

DEFINE_TEST(a_count_that_cannot_be_followed_keeps_a_plan_from_smaller_cards) {
    build_for_cards("fields.defines = { WAVE = sms // 12 }", "");
    assert_string_equal(launch_on(131, "64"), "refused\n");
    assert_contains(launch_on(144, "64"), "status 0");
    build_for_cards("fields.grid = math.floor(sms / 40)", "");
    assert_string_equal(launch_on(119, "64"), "refused\n");
    assert_contains(launch_on(120, "64"), "k<<<3,");
    assert_contains(launch_on(200, "64"), "k<<<3,");
    build_for_cards("fields.grid = sms; fields.code = fields.code .. ' // indexes by %smid'", "");
    assert_string_equal(launch_on(144, "64"), "refused\n");
}

DEFINE_TEST(weights_are_prepared_in_each_launch_or_once_for_many) {
    const char *script = test_data("gpu/spaces/packed.lua");
    test_setenv("TUNEFORK_GPU_WORKER", test_program("fake_gpu_worker"));
    test_setenv("FAKE_SPANS", "hash");
    test_setenv("CPATH", CUDA_INCLUDE_FOLDERS);
    assert_status(TUNE("--space", script, "--gpu=0", "--budget=1", "--no-sanitize"), 0);
    assert_status(TUNE("export", "--space", script, "--format=c", "-o", "packed.h"), 0);
    assert_lacks(test_read("packed.h"), "warning:");
    assert_contains(test_read("packed.h"), "of weights prepared once, untimed");
    assert_status(RUN("cc", "-I.", test_data("data/export/prepare.c"), mock_driver()), 0);
    const char *whole = "0: pack<<<1,1,1 32,1,1 0>>> d00 a00\n0: apply<<<3,1,1 32,1,1 0>>> c00 b00 d00\nwhole 0\n";
    assert_string_equal(printed(RUN("./a.out")),
                        test_format("256 and 256 bytes\n%sno workspace 1\nno weight 1\nafter that 401\n"
                                    "0: pack<<<1,1,1 32,1,1 0>>> e00 a00\nprepare 0\n"
                                    "0: apply<<<3,1,1 32,1,1 0>>> c00 b00 e00\nsame 0\n%s"
                                    "0: apply<<<5,1,1 32,1,1 0>>> c00 b00 e00\ntaller 0\nwider 401\n",
                                    whole, whole));
}

DEFINE_TEST(only_weights_can_be_prepared) {
    const char *const cases[][2] = {{"once { copy { from = t.x, to = kept } }, fill { buffer = t.y }", "not 'x'"},
                                    {"once { fill { buffer = t.y } }, fill { buffer = kept }", "not 'y'"},
                                    {"once { copy { from = t.w, to = kept } }", "one step outside once"},
                                    {"once { once {} }, fill { buffer = t.y }", "takes launches, fills and copies"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        test_write("bad.lua",
                   test_format("return task { name = 'bad', shapes = { a = {} }, tensors = function() return {\n"
                               "x = input('f32', 4), w = input('f32', 4):weight(), y = output('f32', 4) } end,\n"
                               "plan = function(p, s, t) local kept = scratch('f32', 4); return { %s } end }",
                               cases[i][0]));
        Run run = TUNE("check", "--space=bad.lua", "--compile=1");
        assert_status(run, 2);
        assert_contains(run.err, "bad.lua:3:");
        assert_contains(run.err, cases[i][1]);
    }
    test_write(
        "bad.lua",
        "return task { name = 'bad', shapes = { a = {} }, tensors = function() return { y = output('f32', 4) } end,\n"
        "plan = function(p, s, t) return { fill { buffer = t.y }, once { launch { kernel = 'k', grid = 1, block = 1,\n"
        "code = '__device__ float kept; __global__ void k() { kept = 1; }' } } } end }");
    assert_contains(TUNE("check", "--space=bad.lua", "--compile=1").out, "writes a __device__ variable");
}

RUN_TESTS(TEST(weights_are_prepared_in_each_launch_or_once_for_many), TEST(only_weights_can_be_prepared),
          TEST(another_card_runs_a_plan_only_as_it_was_validated),
          TEST(a_count_that_cannot_be_followed_keeps_a_plan_from_smaller_cards),
          TEST(the_driver_is_asked_for_the_plan_and_for_nothing_invalid),
          TEST(dispatch_follows_the_gpu_and_never_loosens_the_class),
          TEST(fp64_serves_every_class_and_the_two_narrow_ones_only_themselves),
          TEST(a_driver_older_than_the_cubins_is_refused),
          TEST(a_cuda_header_runs_the_validated_cubins_and_only_shows_their_source),
          TEST(structs_and_arrays_of_pointers_are_passed_as_the_compiler_lays_them_out),
          TEST(launches_take_turns_only_where_a_device_variable_is_written),
          TEST(no_format_runs_a_general_variant_that_failed))
