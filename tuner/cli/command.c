#include "cli/command.h"

#include <stdio.h>
#include <string.h>

struct GivenOption {
    const char *name, *value;
};

static const char *title_of(const Command *command, Arena *arena) {
    return arena_format(arena, "tune%s%s", *command->name ? " " : "", command->name);
}

static const Option *find_option(const Command *command, const char *name, Arena *arena, Error *error) {
    size_t count = 0;
    for (; command->options[count].name; count++)
        if (text_equal(command->options[count].name, name))
            return &command->options[count];
    const char **names = arena_new(arena, count, sizeof *names);
    for (size_t i = 0; i < count; i++)
        names[i] = command->options[i].name;
    Label suggestion = label_suggestion(name, names, count);
    return error_null(error, STATUS_BAD_INPUT, "unknown option '%s'%s", name,
                      *suggestion.text ? suggestion.text
                                       : arena_format(arena, "; see '%s --help'", title_of(command, arena)));
}

/* Reads the option at `words[*at]`, and moves on past its value. */
static bool parse_option(Arguments *arguments, int count, char **words, int *at, Arena *arena, Error *error) {
    const char *word = words[*at], *equals = strchrnul(word, '=');
    const Option *option =
        find_option(arguments->command, arena_slice(arena, word, (size_t)(equals - word)), arena, error);
    if (!option)
        return false;
    const char *value = *equals ? equals + 1 : "";
    if (!option->value && *equals)
        return error_set(error, STATUS_BAD_INPUT, "%s takes no value", option->name);
    if (option->value && !*equals && *at + 1 < count && !text_starts_with(words[*at + 1], "--"))
        value = words[++*at];
    if (option->value && !*value)
        return error_set(error, STATUS_BAD_INPUT, "%s needs a value: %s %s", option->name, option->name, option->value);
    if (option->value && !option->repeats && arguments_flag(arguments, option->name))
        return error_set(error, STATUS_BAD_INPUT, "%s is given twice", option->name);
    arguments->given[arguments->given_count++] = (struct GivenOption){option->name, value};
    return true;
}

bool arguments_parse(Arguments *arguments, const Command *command, int count, char **words, Arena *arena,
                     Error *error) {
    *arguments = (Arguments){.command = command,
                             .operands = arena_new(arena, (size_t)count, sizeof *arguments->operands),
                             .given = arena_new(arena, (size_t)count, sizeof *arguments->given)};
    bool options_ended = false;
    for (int at = 0; at < count; at++) {
        if (options_ended || words[at][0] != '-' || !words[at][1])
            arguments->operands[arguments->operand_count++] = words[at];
        else if (text_equal(words[at], "--"))
            options_ended = true;
        else if (text_equal(words[at], "--help") || text_equal(words[at], "-h"))
            arguments->wants_help = true;
        else if (!parse_option(arguments, count, words, &at, arena, error))
            return false;
    }
    if (arguments->operand_count > command->most_operands)
        return error_set(error, STATUS_BAD_INPUT, "unexpected argument '%s'; usage: %s %s",
                         arguments->operands[command->most_operands], title_of(command, arena), command->usage);
    if (arguments->operand_count < command->least_operands && !arguments->wants_help)
        return error_set(error, STATUS_BAD_INPUT, "an argument is missing; usage: %s %s", title_of(command, arena),
                         command->usage);
    return true;
}

void command_print_help(const Command *command, const Command *const *all) {
    SCOPED(arena_free) Arena arena = {0};
    printf("Usage: %s %s\n\n%s\n%s", title_of(command, &arena), command->usage, command->summary,
           command->options->name ? "\nOptions:\n" : "");
    for (const Option *option = command->options; option->name; option++)
        printf("  %-28s %s\n", arena_format(&arena, "%s %s", option->name, option->value ? option->value : ""),
               option->help);
    if (!*command->name) {
        puts("\nOther commands, each with its own --help:");
        for (const Command *const *other = all; *other; other++)
            if (*other != command)
                printf("  %-11s %s\n", (*other)->name, (*other)->summary);
    }
    puts("\nExamples:");
    for (char **example = text_split(&arena, command->examples, '\n', NULL); *example; example++)
        printf("  %s\n", *example);
}

const char *arguments_string(const Arguments *arguments, const char *name, const char *fallback) {
    for (size_t i = 0; i < arguments->given_count; i++)
        if (text_equal(arguments->given[i].name, name))
            return arguments->given[i].value;
    return fallback;
}

bool arguments_flag(const Arguments *arguments, const char *name) {
    return arguments_string(arguments, name, NULL) != NULL;
}

const char *arguments_required(const Arguments *arguments, const char *name, Error *error) {
    const Command *command = arguments->command;
    const char *value = arguments_string(arguments, name, NULL);
    if (!value)
        error_format(error, STATUS_BAD_INPUT, "%s is required; usage: tune%s%s %s", name, *command->name ? " " : "",
                     command->name, command->usage);
    return value;
}

const char **arguments_all(const Arguments *arguments, const char *name, Arena *arena, size_t *count) {
    const char **values = arena_new(arena, arguments->given_count, sizeof *values);
    *count = 0;
    for (size_t i = 0; i < arguments->given_count; i++)
        if (text_equal(arguments->given[i].name, name))
            values[(*count)++] = arguments->given[i].value;
    return values;
}

bool arguments_integer(const Arguments *arguments, const char *name, int64_t low, int64_t high, int64_t *value,
                       Error *error) {
    const char *text = arguments_string(arguments, name, NULL);
    if (!text || (text_to_integer(text, value) && *value >= low && *value <= high))
        return true;
    return error_set(error, STATUS_BAD_INPUT, "%s takes a whole number from %lld to %lld, not '%s'", name,
                     (long long)low, (long long)high, text);
}

bool arguments_seconds(const Arguments *arguments, const char *name, double *seconds, Error *error) {
    const char *text = arguments_string(arguments, name, NULL);
    return !text || text_to_seconds(text, seconds) ||
           error_set(error, STATUS_BAD_INPUT, "%s takes a time such as 90s, 10m or 2h, not '%s'", name, text);
}

bool arguments_choice(const Arguments *arguments, const char *name, const char *const *choices, size_t count,
                      int *choice, Error *error) {
    const char *text = arguments_string(arguments, name, NULL);
    int found = text ? text_find(text, choices, count) : -1;
    if (found >= 0)
        *choice = found;
    if (!text || found >= 0)
        return true;
    SCOPED(text_free) Text list = {0};
    for (size_t i = 0; i < count; i++)
        text_add_item(&list, choices[i]);
    return error_set(error, STATUS_BAD_INPUT, "%s takes one of %s, not '%s'%s", name, text_string(&list), text,
                     label_suggestion(text, choices, count).text);
}
