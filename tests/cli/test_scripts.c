/* Scripts and files as people write them. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "support/toy.h"

/* Where toy_write puts its `changes`. */
static const char *place_of_changes(const char *changes) {
    const char *script = test_read("toy.lua"), *end = strstr(script, changes);
    int line = 1;
    for (const char *at = script; at < end; at++)
        line += *at == '\n';
    return test_format("toy.lua:%d: ", line);
}

#define PLAN(body) "toy.plan = function(p, s, t, device) " body " end"
#define LAUNCH(fields) PLAN("return launch { source = 'toy.cu', " fields " }")

DEFINE_TEST(a_mistake_is_named_with_its_file_and_line) {
    static const char *const cases[][2] = {
        {"local x = = 1", "unexpected symbol"},
        {"local x = nil + 1", "arithmetic on a nil value"},
        {"error({})", "not text"},
        {"ceil_dvi(1, 2)", "did you mean 'ceil_div'"},
        {"math.flor(1)", "did you mean 'floor'"},
        {"task { nmae = 'x' }", "did you mean 'name'"},
        {"toy.tolerance = 0.5 task(toy)", "an output of zeros could pass"},
        {"toy.params.mode = { 'caf\\xE9' } task(toy)", "a value of parameter 'mode' must be UTF-8"},
        {"toy.params.mode = { 'a\\0b' } task(toy)", "with no zero byte"},
        {"toy.params = { ['\\xB5'] = { 1 } } task(toy)", "a parameter's name must be UTF-8"},
        {"toy.shapes.small['\\xB5'] = 1 task(toy)", "a dimension's name must be UTF-8"},
        {"toy.families, toy.params, toy.plan = { ['\\xB5'] = { plan = print } } task(toy)",
         "a family's name must be UTF-8"},
        {"require 'missing'", "cannot find missing.lua"},
        {"local function f() return 1 + f() end f()", "stack overflow"},
        {"toy.tensors = function(s) return { y = output('f32', s.n / 5) } end", "whole number, not 6.4"},
        {"toy.tensors = function(s) return { y = output('f33', s.n) } end", "did you mean 'f32'"},
        {"toy.tensors = function(s) return { y = output('f32', s.N) } end", "did you mean 'n'"},
        {"toy.constraints = { c = function(v) return 0 end }", "true or false"},
        {"toy.constraints = { c = function(v) end }", "true or false"},
        {"toy.constraints = { c = function(V) return true end }", "did you mean 'v'"},
        {"toy.constraints = { c = function(v) return v < 2 or v.x end }", "attempt to index"},
        {PLAN("return p.V"), "did you mean 'v'"},
        {PLAN("return t.z"), "'z'"},
        {PLAN("return device.sm_cuont"), "did you mean 'sm_count'"},
        {PLAN(""), "not nil"},
        {PLAN("return {}"), "at least one step"},
        {PLAN("local list = {} list[1] = list return list"), "nested"},
        {LAUNCH("grid = 1, blokc = 1"), "did you mean 'block'"},
        {LAUNCH("grid = s.n / 5, block = 1"), "divide with // or ceil_div"},
        {LAUNCH("grid = 0, block = 1"), "must be from 1"},
        {LAUNCH("grid = 1, block = 1, args = { t.y, nil, 1 }"), "element 2 is nil"},
        {LAUNCH("grid = 1, block = 1, args = { 1 << 40 }"), "i64("},
        {LAUNCH("grid = 1, block = 1, defines = { A = 'x\\n#error' }"), "one line"},
        {PLAN("return launch { source = 'tyo.cu', grid = 1, block = 1 }"), "cannot find the source 'tyo.cu'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        toy_write("{ 5000 }, { 4000 }", cases[i][0]);
        Run runs[] = {TUNE("check", "--space=toy.lua"), TOY()};
        for (size_t j = 0; j < COUNT_OF(runs); j++) {
            assert_fails(runs[j], 2, cases[i][1]);
            assert_contains(runs[j].err, place_of_changes(cases[i][0]));
        }
    }
    test_write("toy.lua", "local forgotten = 1");
    assert_fails(TOY(), 2, "toy.lua:1: the script must end with `return task");
}

DEFINE_TEST(a_mistake_met_late_keeps_the_trials_before_it) {
    toy_write("",
              test_format("%s" PLAN("assert(p.v < 30, 'too far') return run(variants[p.v], t)"), toy_valley(30, 2)));
    assert_fails(TOY("--strategy=exhaustive"), 2, "too far (planning main with v=30)");
    size_t kept = json_count(toy_trials());
    assert_in_range(kept, 15, 29);
    toy_write("", toy_valley(30, 2));
    assert_json(toy_result(TOY()), "new_trials", test_format("%zu", 30 - kept));
}

DEFINE_TEST(constraints_that_exclude_everything_are_counted) {
    toy_write("{}, {}, {}, {}, {}",
              "toy.constraints = { high = function(v) return v > 3 end, low = function(v) return v < 4 end }");
    Run runs[] = {TUNE("check", "--space=toy.lua"), TOY()};
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        assert_fails(runs[i], 2, "family main has 5: high removes 3, low removes 2");
}

DEFINE_TEST(a_script_can_only_describe) {
    static const char *const cases[][2] = {
        {"os.execute('touch escaped')", "'os' is not available"},
        {"io.open('escaped', 'w')", "'io' is not available"},
        {"load('return 1')", "'load' is not available"},
        {"dofile('other.lua')", "'dofile' is not available"},
        {"package.loadlib('library.so', '*')", "'package' is not available"},
        {"debug.getregistry()", "'debug' is not available"},
        {"require 'os'", "only Lua scripts can be required"},
        {"require 'native'", "only Lua scripts can be required"},
        {"require 'library'", "only Lua scripts can be required"},
        {"require '../other'", "not a module's name"},
        {"require 'compiled'", "binary chunk"},
        {"require 'script'", "requires itself"},
        {"string.dump(print)", "'dump'"},
        {"local _ = ('').dump(print)", "'dump'"},
        {"math.random()", "'random'"},
        {"local s = 'x' while true do s = s .. s end", "limit of 256 MB"},
        {"local t = {} for i = 1, math.huge do t[i] = ('x'):rep(1 << 20) end", "limit of 256 MB"},
    };
    test_write("library.so", "");
    test_write("compiled.lua", "\033LuaT");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        test_write("script.lua", cases[i][0]);
        assert_fails(TUNE("check", "--space=script.lua"), 2, cases[i][1]);
    }
    assert_false(file_exists("escaped"));
    assert_fails(TUNE("check", "--space=compiled.lua"), 2, "binary chunk");
    assert_fails(TUNE("check", "--space", tune_path()), 2, tune_path());
    assert_fails(TUNE("check", "--space=/dev/zero"), 2, "larger than the limit of 16 MB");
}

/* The watchdog charges each tick of its timer, so more ticks stand for the seconds that a loop would burn. */
static Run hurry(const char *script) {
    Process *run = START("sh", "-c", "exec \"$0\" check --space \"$1\" 2>said", tune_path(), script);
    process_await(run, "said", "looping", 1);
    for (int tick = 0; tick < 400; tick++)
        process_signal(run, SIGRTMIN);
    Run ended = process_finish(run);
    ended.err = test_read("said");
    unlink("said");
    return ended;
}

DEFINE_TEST(endless_scripts_end_at_the_stated_limit_and_one_that_waits_does_not) {
    static const char *const scripts[] = {
        "print('looping') while true do pcall(function() while true do end end) end",
        "print('looping') string.find(('a'):rep(200), ('a*'):rep(50) .. 'b')",
        "KEPT = setmetatable({}, { __gc = function() print('looping') while true do end end })",
    };
    test_write("waits.lua", "print(('x'):rep(1 << 20)) error('it got to its end')");
    Process *waiting = START("sh", "-c", "\"$0\" check --space waits.lua 2>&1 | (sleep 13; tail -n 1)", tune_path());
    Process *unhurried = START_TUNE("check", "--space", test_write("plain.lua", "while true do end"));
    for (size_t i = 0; i < COUNT_OF(scripts); i++)
        assert_fails(hurry(test_write("loop.lua", scripts[i])), 2, "limit of 10 seconds");
    toy_write("{}", "toy.constraints = { c = function(v) print('looping') repeat until false end }");
    assert_fails(hurry("toy.lua"), 2, "limit of 10 seconds");
    assert_fails(process_finish(unhurried), 2, "limit of 10 seconds");
    assert_contains(process_finish(waiting).out, "it got to its end");
}

static void copy_as_windows_would(const char *name, const char *folder) {
    Text text = {0};
    text_add(&text, "\xEF\xBB\xBF");
    for (const char *at = test_read(name); *at; at++)
        text_format(&text, *at == '\n' ? "\r%c" : "%c", *at);
    test_write(path_join(test_arena(), folder, name), text.data);
    text_free(&text);
}

DEFINE_TEST(marks_line_ends_odd_paths_and_the_locale_change_nothing) {
    toy_write("{ 5250, unused = 0.5 }, { 4125 }", "toy.params.scale = { 0.5, 1.25 }");
    cJSON *clean = toy_result(TOY("--set=scale=1.25"));
    const char *folder = "mes données (é) #1", *names[] = {"toy.lua", "toy.cu", "toy.cuh", TOY_JOURNAL, TOY_WINNERS};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        copy_as_windows_would(names[i], folder);
    /* Where the locale can be built, it is one that writes 1,25. */
    RUN("localedef", "--no-archive", "-c", "-f", "ANSI_X3.4-1968", "-i",
        test_write("comma", "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \".\"\ngrouping 3\nEND LC_NUMERIC\n"),
        test_path("de_DE"));
    test_setenv("LOCPATH", test_path("."));
    test_setenv("LC_ALL", "de_DE");
    test_setenv("TUNEFORK_CACHE", test_path("cache à moi"));
    const char *script = test_format("--space=%s/toy.lua", folder);
    cJSON *fresh = toy_result(TUNE(script, "--json", "--set=scale=1.25", "--out=résultats 2", "--time=10.5m"));
    assert_json(fresh, "winner", test_json_text(json_get(clean, "winner")));
    assert_json(fresh, "provenance.script", json_string(json_get(clean, "provenance"), "script", ""));
    Run resumed = TUNE(script, "--json", "--set=scale=1.25", test_format("--out=%s/reports", folder));
    assert_json(toy_result(resumed), "reused", "true");
    assert_string_equal(resumed.err, "");
}

DEFINE_TEST(odd_names_stay_text_and_stay_in_their_folder) {
#define ODD "=../../*/ \"<script>%n"
    toy_write("{ 5000 }", "local odd = '" ODD "'\n"
                          "toy.name, toy.shapes, toy.params.mode = odd, { [odd] = { n = 1 } }, { odd }\n"
                          "toy.families = { [odd] = { params = toy.params, plan = toy.plan } }\n"
                          "toy.params, toy.plan = nil, nil");
    test_setenv("FAKE_GPUS", "sm_90:../..");
    cJSON *result = toy_result(TOY("--out=a/b/c"));
    static const char *const fields[] = {"task", "shape", "winner.family", "winner.config.mode"};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        assert_json(result, fields[i], ODD);
    Run again = TUNE("--space=toy.lua", "--out=a/b/c");
    assert_contains(again.out, "mode=" ODD);
    assert_contains(again.out, "0 of them new");
    assert_status(TUNE("bench", "--space=toy.lua", "--from=a/b/c"), 0);
    assert_string_equal(RUN("find", "a", "-type", "f", "!", "-path", "a/b/c/*/*").out, "");
    assert_string_equal(RUN("find", "a", "-name", "*[ =\"<>%]*").out, "");
}

DEFINE_TEST(names_that_give_one_slug_keep_their_own_files) {
    toy_write("{ 5000 }", "toy.name = 'Toy'");
    toy_result(TOY());
    toy_write("{ 5000 }", "");
    assert_json(toy_result(TOY()), "new_trials", "1");
}

DEFINE_TEST(a_vast_space_that_allows_nothing_is_walked_only_once) {
    toy_write("{}",
              "for _, name in ipairs { 'a', 'b', 'c' } do\n"
              "  toy.params[name] = {} for i = 1, 1000 do toy.params[name][i] = i end\n"
              "end\n"
              "local asked = 0\n"
              "toy.constraints = { never = function(a, b, c) asked = asked + 1 return not assert(asked < 2e6) end }");
    assert_fails(TUNE("check", "--space=toy.lua"), 2, "never removes 1000000000");
}

RUN_TESTS(TEST(a_mistake_is_named_with_its_file_and_line), TEST(a_mistake_met_late_keeps_the_trials_before_it),
          TEST(constraints_that_exclude_everything_are_counted), TEST(a_script_can_only_describe),
          TEST(endless_scripts_end_at_the_stated_limit_and_one_that_waits_does_not),
          TEST(marks_line_ends_odd_paths_and_the_locale_change_nothing),
          TEST(odd_names_stay_text_and_stay_in_their_folder), TEST(names_that_give_one_slug_keep_their_own_files),
          TEST(a_vast_space_that_allows_nothing_is_walked_only_once))
