/* The helpers that the other command-line tests stand on. */
#include <signal.h>

#include "base/install.h"
#include "support/run.h"

DEFINE_TEST(tune_is_found_and_its_output_captured) {
    Run run = TUNE("--version");
    assert_status(run, 0);
    assert_string_equal(run.out, test_format("tune %s\n", install_version()));
    assert_string_equal(run.err, "");
}

DEFINE_TEST(a_program_gets_the_sandbox_and_its_environment) {
    test_write("folder/note", "[1]\n\n{\"a\": [2, 3]}\n");
    test_setenv("GREETING", "hello");
    Run run = RUN("sh", "-c", "cat folder/note; echo $GREETING $TUNEFORK_CACHE >&2; exit 7");
    assert_status(run, 7);
    assert_int_equal(test_json_at(test_json_lines(run.out), "1.a.1")->valueint, 3);
    assert_string_equal(run.err, test_format("hello %s\n", test_path(".cache")));
}

DEFINE_TEST(nothing_is_left_of_the_test_before) {
    assert_string_equal(RUN("sh", "-c", "ls -A; echo $GREETING").out, "\n");
}

DEFINE_TEST(a_background_process_can_be_awaited_and_signalled) {
    Process *process = START("sh", "-c", "echo ready >log; echo ready >>log; exec sleep 100");
    process_await(process, "log", "ready", 2);
    process_signal(process, SIGTERM);
    assert_status(process_finish(process), 128 + SIGTERM);
}

RUN_TESTS(TEST(tune_is_found_and_its_output_captured), TEST(a_program_gets_the_sandbox_and_its_environment),
          TEST(nothing_is_left_of_the_test_before), TEST(a_background_process_can_be_awaited_and_signalled))
