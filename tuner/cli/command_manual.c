/* tune manual: the man page, written from the commands' own tables so that it cannot fall behind them. */
#include <stdio.h>

#include "base/install.h"
#include "cli/command.h"

/* One line of text, in which nothing is a request or an escape. */
static void print_text(const char *text) {
    fputs("\\&", stdout);
    for (; *text; text++) {
        if (*text == '-' || *text == '\\' || *text == '\'')
            fputs(*text == '-' ? "\\-" : *text == '\\' ? "\\e" : "\\(aq", stdout);
        else
            putchar(*text);
    }
    putchar('\n');
}

static void print_entry(const char *term, const char *meaning) {
    fputs(".TP\n.B ", stdout);
    print_text(term);
    print_text(meaning);
}

static void print_command(const Command *command, Arena *arena) {
    const char *title = arena_format(arena, "tune%s%s", *command->name ? " " : "", command->name);
    printf(".SS %s\n.B ", title);
    print_text(arena_format(arena, "%s %s", title, command->usage));
    puts(".PP");
    print_text(command->summary);
    for (const Option *option = command->options; option->name; option++)
        print_entry(option->value ? arena_format(arena, "%s %s", option->name, option->value) : option->name,
                    option->help);
    puts(".PP\nExamples:\n.RS 2");
    for (char **example = text_split(arena, command->examples, '\n', NULL); *example; example++) {
        print_text(*example);
        puts(".br");
    }
    puts(".RE");
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    (void)error;
    printf(".TH TUNE 1 \"\" \"Tunefork %s\" \"User Commands\"\n.nh\n.ad l\n", install_version());
    puts(".SH NAME\ntune \\- find the fastest correct variant of a GPU kernel\n.SH DESCRIPTION");
    print_text("A Lua script describes a CUDA kernel's parameters, its inputs and the right answer. tune compiles, "
               "validates and times the variants, and stores the winners. Results go to standard output; progress "
               "and warnings go to standard error. Every command takes --help, and tune takes --version.");
    puts(".SH COMMANDS");
    for (const Command *const *command = arguments->commands; *command; command++)
        print_command(*command, arena);
    puts(".SH EXIT STATUS");
    print_entry("0", "done");
    print_entry("1", "nothing valid was found, or there is a regression");
    print_entry("2", "bad usage or input");
    print_entry("3", "no GPU, driver or toolkit");
    print_entry("130", "interrupted; the same command resumes");
    puts(".SH ENVIRONMENT");
    print_entry("TUNEFORK_CACHE", "the folder of compiled kernels (default: tunefork in $XDG_CACHE_HOME or ~/.cache)");
    print_entry("CUDA_VISIBLE_DEVICES", "which GPUs --gpu counts");
    print_entry("TUNEFORK_NVCC", "the nvcc for sources that NVRTC refuses; empty for none");
    print_entry("CUDA_HOME", "where the toolkit's headers are, if not beside NVRTC");
    print_entry("NO_COLOR", "turns colour off");
    puts(".SH SEE ALSO");
    print_text("tutorial.md, command-line.md and lua.md, in share/doc/tunefork/docs of the installation.");
    return true;
}

const Command command_manual = {
    .name = "manual",
    .summary = "Print the man page.",
    .usage = "",
    .options = (const Option[]){{0}},
    .examples = "tune manual | man -l -",
    .run = run,
};
