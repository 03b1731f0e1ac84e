/* Exported C headers, compiled and run against a mock driver that prints what it is asked. */
#include <string.h>

#include "support/run.h"

static const char *probe(void) {
    return test_data("data/export/probe.lua");
}

static void tune_probe(const char *gpus, const char *precision) {
    test_setenv("TUNEFORK_GPU_WORKER", test_program("fake_gpu_worker"));
    test_setenv("FAKE_SPANS", "hash");
    test_setenv("FAKE_GPUS", gpus);
    assert_status(TUNE("--space", probe(), "--gpu", "all", "--precision", precision), 0);
}

static void build_driver(void) {
    test_setenv("C_INCLUDE_PATH", CUDA_INCLUDE_FOLDERS);
    assert_status(TUNE("export", "--space", probe(), "--family", "tuned", "--format", "c", "-o", "probe.h"), 0);
    assert_status(RUN("cc", "-c", test_data("data/export/mock_cuda.c")), 0);
    assert_status(RUN("cc", "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsanitize=address,undefined",
                      "-pthread", "-I.", test_data("data/export/drive.c"), "mock_cuda.o", "-o", "drive"),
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
                        "1: second+large<<<16,1,1 32,1,1 0>>> cluster 16,1,1 dependent=1 "
                        "map(tf32 0x1000500 16x1000 by 64 box 16x8 by 1x1 swizzle64 promote128) d00 0\n"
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
    assert_contains(DRIVE("1000", "1", "5"), "status 1,");
    test_setenv("MOCK_GPU", "90 132 232448 B");
    assert_contains(DRIVE("1000", "1", "1"), "small, fp32");
    assert_contains(DRIVE("1000", "1", "2"), "small, fp16");
    test_setenv("MOCK_GPU", "90 132 232448 their equal");
    assert_contains(DRIVE("1000", "1", "2"), "small, tf32");
    const char *const others[] = {"90 114 232448 B", "80 132 232448 B"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        test_setenv("MOCK_GPU", others[i]);
        assert_string_equal(DRIVE("1000", "1", "2"), "status 209, 0 left\n");
    }
}

RUN_TESTS(TEST(the_driver_is_asked_for_the_plan_and_for_nothing_invalid),
          TEST(dispatch_follows_the_gpu_and_never_loosens_the_class))
