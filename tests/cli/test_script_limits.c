/* Scripts that are missing or past a limit, and the values that they leave in the cache. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "support/toy.h"

DEFINE_TEST(a_missing_path_is_not_the_shipped_script_of_that_name) {
    assert_status(TUNE("check", "--space=gibbs.lua"), 0);
    assert_fails(TUNE("check", "--space=./gibbs.lua"), 2, "cannot find the script ./gibbs.lua");
    assert_fails(TUNE("check", "--space=./gibbs"), 2, "cannot find the script ./gibbs");
    assert_fails(TUNE("check", "--space=../search_spaces/gibbs.lua"), 2, "cannot find the script");
}

DEFINE_TEST(a_flat_list_of_too_many_steps_is_refused) {
    toy_write("{ 5000 }", "toy.plan = function(p, s, t)\n"
                          "  local step, list = run(variants[1], t), {}\n"
                          "  for i = 1, 100001 do list[i] = step end\n"
                          "  return list\n"
                          "end");
    assert_fails(TUNE("check", "--space=toy.lua"), 2, "more than the limit of 100000 steps");
}

DEFINE_TEST(a_script_nested_too_deep_is_named_with_its_line) {
    const char *deep = "1";
    for (int i = 0; i < 300; i++)
        deep = test_format("{%s}", deep);
    test_write("deep.lua", test_format("-- one\n\nlocal x = %s\nreturn x\n", deep));
    assert_fails(TUNE("check", "--space=deep.lua"), 2, "deep.lua:3: tables, blocks or expressions are nested too deep");
    test_write("user.lua", "return require 'deep'");
    assert_fails(TUNE("check", "--space=user.lua"), 2, "deep.lua:3: ");
}

DEFINE_TEST(running_out_of_memory_is_told_from_words_about_it) {
    test_write("greedy.lua", "local ok, why = pcall(string.rep, 'x', 1 << 30)\nerror(why .. '!')");
    assert_fails(TUNE("check", "--space=greedy.lua"), 2, "needs more than the limit of 256 MB of memory");
    test_write("wordy.lua", "error('this GPU has not enough memory')");
    assert_fails(TUNE("check", "--space=wordy.lua"), 2, "wordy.lua:1: this GPU has not enough memory");
}

DEFINE_TEST(values_that_were_long_unused_leave_a_full_cache) {
    toy_write("{ 5000 }", "toy.tensors = function(s)\n"
                          "  return { y = output('f32', s.n), w = input('f32', 2):from(values { 1, 2 }) }\n"
                          "end");
    for (int i = 0; i < 10; i++) {
        const char *path = test_write(test_format(".cache/values/%032d", i), "");
        assert_int_equal(truncate(path, (off_t)1 << 30), 0);
        assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{.tv_sec = i}, {.tv_sec = i}}, 0), 0);
    }
    toy_result(TOY());
    size_t count = 0;
    file_list(test_arena(), ".cache/values", &count);
    assert_int_equal(count, 4);
    assert_true(file_exists(test_format(".cache/values/%032d", 9)));
}

RUN_TESTS(TEST(a_missing_path_is_not_the_shipped_script_of_that_name), TEST(a_flat_list_of_too_many_steps_is_refused),
          TEST(a_script_nested_too_deep_is_named_with_its_line),
          TEST(running_out_of_memory_is_told_from_words_about_it),
          TEST(values_that_were_long_unused_leave_a_full_cache))
