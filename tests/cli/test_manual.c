/* The man page, the completions, the command reference and the editor annotations cover what the program has. */
#include <string.h>

#include "base/install.h"
#include "cli/command.h"
#include "support/run.h"

static const char *shipped(const char *name) {
    return test_read(install_data(test_arena(), name));
}

DEFINE_TEST(the_command_reference_has_every_command_and_option) {
    const char *page = shipped("docs/command-line.md");
    for (const Command *const *command = commands; *command; command++) {
        const char *heading = test_format("\n## tune%s%s\n", *(*command)->name ? " " : "", (*command)->name);
        assert_contains(page, heading);
        const char *start = strstr(page, heading), *end = strstr(start + 1, "\n## ");
        const char *section = arena_slice(test_arena(), start, (size_t)(end - start));
        for (const Option *option = (*command)->options; option->name; option++)
            assert_contains(section, test_format("`%s%s", option->name, option->value ? " " : "`"));
        assert_contains(*(*command)->name ? TUNE((*command)->name, "--help").out : TUNE("--help").out, "Examples:\n  ");
    }
}

DEFINE_TEST(the_man_page_escapes_what_roff_would_read) {
    Run run = TUNE("manual");
    assert_status(run, 0);
    assert_contains(run.out, ".SS tune check\n");
    assert_contains(run.out, ".TP\n.B \\&\\-\\-kernel FILE.cu\n\\&draft NAME.lua from this file\\(aqs");
}

static const char *completions_of(const char *words) {
    Run run = RUN("bash", "-c",
                  test_format("source tune.bash; COMP_WORDS=(tune %s); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _tune; "
                              "echo -n \"${COMPREPLY[*]}\"",
                              words));
    assert_string_equal(run.err, "");
    return run.out;
}

DEFINE_TEST(bash_completes_commands_options_choices_and_files) {
    test_write("tune.bash", TUNE("completion", "bash").out);
    test_write("mine/times.csv", "");
    test_write("mine.lua", "");
    assert_string_equal(completions_of("che"), "check");
    assert_string_equal(completions_of("check --ar"), "--arch");
    assert_string_equal(completions_of("--cache ''"), "cold warm");
    assert_string_equal(completions_of("--budget ''"), "");
    assert_string_equal(completions_of("--space gemm_g"), "gemm_gelu.lua");
    assert_string_equal(completions_of("check --space mine."), "mine.lua");
    assert_string_equal(completions_of("--out mi"), "mine");
    assert_string_equal(completions_of("replay mine/t"), "mine/times.csv");
    assert_contains(TUNE("completion", "zsh").out, "'--kernel[draft NAME.lua from this file'\\''s");
    assert_status(TUNE("completion", "tcsh"), 2);
}

DEFINE_TEST(every_global_and_operator_is_annotated) {
    const char *globals = shipped("search_spaces/annotations/tunefork.lua");
    const char *operators = shipped("search_spaces/annotations/ref.lua");
    test_write("names.lua", "for name in pairs(_G) do print(name) end\n"
                            "for name in pairs(ref) do print('.' .. name) end\n");
    static const char known[] =
        " _G _VERSION assert error getmetatable ipairs math next pairs pcall print rawequal rawget"
        " rawlen rawset require select setmetatable string table tonumber tostring type utf8 xpcall"
        " ref auto nullptr f32 f64 f16 bf16 i8 i16 i32 i64 u8 u16 u32 u64 bool f8e4m3 f8e5m2 ";
    size_t count = 0;
    char **names = text_split(test_arena(), TUNE("check", "--space", "names.lua").err, '\n', &count);
    assert_true(count > 80);
    for (size_t i = 0; i < count && !text_starts_with(names[i], "tune:"); i++)
        if (*names[i] == '.')
            assert_contains(operators, test_format("---@field %s ", names[i] + 1));
        else if (!strstr(known, test_format(" %s ", names[i])))
            assert_contains(globals, test_format("function %s(", names[i]));
}

RUN_TESTS(TEST(the_command_reference_has_every_command_and_option), TEST(the_man_page_escapes_what_roff_would_read),
          TEST(bash_completes_commands_options_choices_and_files), TEST(every_global_and_operator_is_annotated))
