#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/child.h"
#include "support/test.h"

static void stop(void *child) {
    child_stop(child, NULL);
}

static Child *start_program(const char *const *arguments) {
    Child *child = arena_new(test_arena(), 1, sizeof *child);
    Error error;
    assert_true(child_start(child, arguments, &error));
    test_defer(stop, child);
    return child;
}

static Child *start(const char *script) {
    return start_program((const char *[]){"sh", "-c", script, NULL});
}

static const char *receive(Child *child) {
    cJSON *message = test_keep(channel_receive(&child->channel));
    return message ? test_json_text(message) : "closed";
}

static const char *ending(Child *child, double patience_s, int status) {
    Text cause = {0};
    int actual = child_finish(child, patience_s, &cause);
    const char *kept = arena_string(test_arena(), text_string(&cause));
    text_free(&cause);
    assert_int_equal(actual, status);
    return kept;
}

DEFINE_TEST(messages_come_back_whole_and_in_order) {
    Child *child = start("cat <&3 >&3");
    assert_null(channel_take(&child->channel));
    const char *const texts[] = {"{\"a\":\"two\\nlines\"}", test_format("{\"b\":\"%70000s\"}", ""), "{}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_true(channel_send(&child->channel, test_json(texts[i])));
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_string_equal(receive(child), texts[i]);
    assert_string_equal(ending(child, 60, 0), "exit status 0");
}

DEFINE_TEST(garbage_or_half_a_message_closes_the_channel) {
    const char *const scripts[] = {"printf '{}\\nnonsense\\n{}\\n' >&3; sleep 100", "printf '{}\\n{\"cut\":' >&3"};
    for (size_t i = 0; i < COUNT_OF(scripts); i++) {
        Child *child = start(scripts[i]);
        assert_string_equal(receive(child), "{}");
        assert_string_equal(receive(child), "closed");
        assert_string_equal(receive(child), "closed");
        assert_false(channel_send(&child->channel, test_json("{}")));
    }
}

DEFINE_TEST(the_cause_has_the_ending_and_the_last_words) {
    assert_string_equal(ending(start("echo one; echo two >&2; exit 4"), 60, 4), "exit status 4: one\ntwo");
    assert_string_equal(ending(start("sleep 100"), 0, -1), strsignal(SIGKILL));
    const char *cause = ending(start("seq 100000"), 60, 0);
    assert_true(strlen(cause) < 4000 && text_ends_with(cause, "\n100000"));
    assert_contains(ending(start_program((const char *[]){"./absent", NULL}), 60, 127), "cannot run ./absent: No such");
}

DEFINE_TEST(a_child_outlasts_a_schedulers_signal) {
    Child *child = start("echo 1 >&3; cat <&3 >&3");
    assert_string_equal(receive(child), "1");
    kill(-child->process, SIGTERM);
    assert_true(channel_send(&child->channel, test_json("2")));
    assert_string_equal(receive(child), "2");
}

/* Processes that inherit the pipe hold it open for as long as they live. */
static void assert_holders_end(const int pipe_ends[2]) {
    close(pipe_ends[1]);
    assert_int_equal(poll(&(struct pollfd){.fd = pipe_ends[0]}, 1, 60 * 1000), 1);
    close(pipe_ends[0]);
}

DEFINE_TEST(stopping_a_child_ends_what_it_started) {
    int pipe_ends[2];
    assert_int_equal(pipe(pipe_ends), 0);
    Child *child = start("sleep 100 & echo 1 >&3; wait");
    assert_string_equal(receive(child), "1");
    child_stop(child, NULL);
    assert_holders_end(pipe_ends);
}

DEFINE_TEST(a_child_dies_with_a_parent_that_is_killed) {
    int pipe_ends[2], status = 0;
    assert_int_equal(pipe(pipe_ends), 0);
    pid_t parent = fork();
    if (parent == 0) {
        if (text_equal(receive(start("echo 1 >&3; exec sleep 100")), "1"))
            raise(SIGKILL);
        _exit(1);
    }
    assert_int_equal(waitpid(parent, &status, 0), parent);
    assert_true(WIFSIGNALED(status));
    assert_holders_end(pipe_ends);
}

RUN_TESTS(TEST(messages_come_back_whole_and_in_order), TEST(garbage_or_half_a_message_closes_the_channel),
          TEST(the_cause_has_the_ending_and_the_last_words), TEST(a_child_outlasts_a_schedulers_signal),
          TEST(stopping_a_child_ends_what_it_started), TEST(a_child_dies_with_a_parent_that_is_killed))
