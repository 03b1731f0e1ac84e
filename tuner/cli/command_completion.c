/* tune completion: a shell's completion script, written from the commands' own tables. An option's value is completed
 * by what its help calls it: choices such as cold|warm, a folder for DIR, and a file for FILE, PATH or TABLE. */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/install.h"
#include "cli/command.h"
#include "model/element.h"

static bool is_word(const char *text) {
    return strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_.") == strlen(text);
}

/* The words that an option's value can be, with a space after each. */
static const char *choices_of(const Option *option, Arena *arena) {
    const char *words = "";
    for (char **part = text_split(arena, option->value, '|', NULL); *part; part++)
        if (is_word(*part))
            words = arena_format(arena, "%s%s ", words, *part);
    for (size_t i = 0; text_equal(option->value, "CLASS") && i < PRECISION_COUNT; i++)
        words = arena_format(arena, "%s%s ", words, precision_names[i]);
    if (text_equal(option->name, "--space"))
        for (char **name = file_list(arena, install_data(arena, "search_spaces"), NULL); *name; name++)
            if (text_ends_with(*name, ".lua") && is_word(*name))
                words = arena_format(arena, "%s%s ", words, *name);
    return words;
}

static bool takes_file(const Option *option) {
    return strstr(option->value, "FILE") || strstr(option->value, "PATH") || strstr(option->value, "TABLE");
}

static void print_bash_command(const Command *command, Arena *arena) {
    printf("    %s)\n        options='--help%s", *command->name ? command->name : "*",
           *command->name ? "" : " --version");
    for (const Option *option = command->options; option->name; option++)
        printf(" %s", option->name);
    printf("' paths=%s\n        case $previous in\n", command->most_operands ? "default" : "");
    for (const Option *option = command->options; option->name; option++)
        if (option->value)
            printf("        %s) options='%s' paths=%s ;;\n", option->name, choices_of(option, arena),
                   takes_file(option)             ? "default"
                   : strstr(option->value, "DIR") ? "dirnames"
                                                  : "");
    puts("        esac ;;");
}

static void print_bash(const Command *const *all, Arena *arena) {
    puts("_tune() {\n"
         "    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} options paths\n"
         "    case ${COMP_WORDS[1]} in");
    const char *names = "";
    for (const Command *const *command = all + 1; *command; command++) {
        print_bash_command(*command, arena);
        names = arena_format(arena, "%s %s", names, (*command)->name);
    }
    print_bash_command(all[0], arena);
    printf("    esac\n"
           "    if ((COMP_CWORD == 1)); then options+='%s' paths=; fi\n"
           "    if [[ $paths && $options == --* && $current != -* ]]; then options=; fi\n"
           "    mapfile -t COMPREPLY < <(compgen -W \"$options\" -- \"$current\")\n"
           "    if [[ $paths ]]; then\n"
           "        compopt -o filenames 2>/dev/null\n"
           "        mapfile -t -O \"${#COMPREPLY[@]}\" COMPREPLY < <(compgen -o \"$paths\" -- \"$current\")\n"
           "    fi\n"
           "}\n"
           "complete -F _tune tune\n",
           names);
}

/* For use between single quotes, inside one field of a specification. */
static void print_zsh_text(const char *text) {
    for (; *text; text++)
        printf("%s%c", *text == '\'' ? "'\\'" : strchr("[]:\\", *text) ? "\\" : "", *text);
}

static void print_zsh_command(const Command *command, Arena *arena) {
    printf("%s)\n    %s_arguments '--help[show the options and examples]'", *command->name ? command->name : "*",
           *command->name ? "shift words; ((CURRENT--))\n    " : "");
    for (const Option *option = command->options; option->name; option++) {
        printf(" \\\n        '%s%s[", option->repeats ? "*" : "", option->name);
        print_zsh_text(option->help);
        putchar(']');
        if (option->value && takes_file(option))
            printf(":file:{compadd %s; _files}", choices_of(option, arena));
        else if (option->value && strstr(option->value, "DIR"))
            fputs(":folder:_directories", stdout);
        else if (option->value)
            printf(":value:(%s)", choices_of(option, arena));
        putchar('\'');
    }
    puts(command->most_operands ? " \\\n        '*:file:_files' ;;" : " ;;");
}

static void print_zsh(const Command *const *all, Arena *arena) {
    puts("#compdef tune\nif ((CURRENT == 2)) && [[ $PREFIX != -* ]]; then\n    local -a names=(");
    for (const Command *const *command = all + 1; *command; command++) {
        printf("        '%s:", (*command)->name);
        print_zsh_text((*command)->summary);
        puts("'");
    }
    puts("    )\n    _describe command names\n    return\nfi\ncase $words[2] in");
    for (const Command *const *command = all + 1; *command; command++)
        print_zsh_command(*command, arena);
    print_zsh_command(all[0], arena);
    puts("esac");
}

static bool run(const Arguments *arguments, Arena *arena, Error *error) {
    const char *shell = arguments->operands[0];
    if (text_equal(shell, "bash"))
        print_bash(arguments->commands, arena);
    else if (text_equal(shell, "zsh"))
        print_zsh(arguments->commands, arena);
    else
        return error_set(error, STATUS_BAD_INPUT, "there is completion for bash and zsh, not for '%s'", shell);
    return true;
}

const Command command_completion = {
    .name = "completion",
    .summary = "Print the completion script for bash or zsh.",
    .usage = "bash|zsh",
    .options = (const Option[]){{0}},
    .least_operands = 1,
    .most_operands = 1,
    .examples = "source <(tune completion bash)\n"
                "tune completion zsh > \"${fpath[1]}/_tune\"",
    .run = run,
};
