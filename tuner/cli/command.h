/* A command of `tune`: its options, declared once for parsing and for help, and the function that runs it. */
#ifndef TUNEFORK_CLI_COMMAND_H
#define TUNEFORK_CLI_COMMAND_H

#include "base/text.h"

typedef struct {
    const char *name;  /* "--space", or "-o" */
    const char *value; /* what help calls its value; NULL for a flag */
    const char *help;
    bool repeats;
} Option;

typedef struct Arguments Arguments;

typedef struct {
    const char *name; /* "" for tuning itself */
    const char *summary;
    const char *usage;     /* what follows "tune NAME" */
    const Option *options; /* ends with a NULL name */
    size_t least_operands, most_operands;
    const char *examples; /* a command a line */
    /* Memory in `arena` lives until the program ends. */
    bool (*run)(const Arguments *arguments, Arena *arena, Error *error);
} Command;

/* Ends with NULL. */
extern const Command *const commands[];

struct Arguments {
    const Command *command;
    const Command *const *commands; /* all of them, for help; main sets it */
    const char **operands;
    size_t operand_count;
    struct GivenOption *given;
    size_t given_count;
    bool wants_help;
};

/* Options come as "--name value" or "--name=value", before or after operands; "--" ends them. */
bool arguments_parse(Arguments *arguments, const Command *command, int count, char **words, Arena *arena, Error *error);
void command_print_help(const Command *command, const Command *const *all);

bool arguments_flag(const Arguments *arguments, const char *name);
const char *arguments_string(const Arguments *arguments, const char *name, const char *fallback);
/* NULL, with an error, when it was not given. */
const char *arguments_required(const Arguments *arguments, const char *name, Error *error);
const char **arguments_all(const Arguments *arguments, const char *name, Arena *arena, size_t *count);

/* These leave their result alone when the option was not given. */
bool arguments_integer(const Arguments *arguments, const char *name, int64_t low, int64_t high, int64_t *value,
                       Error *error);
bool arguments_seconds(const Arguments *arguments, const char *name, double *seconds, Error *error);
bool arguments_choice(const Arguments *arguments, const char *name, const char *const *choices, size_t count,
                      int *choice, Error *error);

#endif
