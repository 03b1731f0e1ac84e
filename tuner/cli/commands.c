/* The list of commands, in the order that help shows them. Each is defined in the command_*.c file of its name. */
#include "cli/command.h"

extern const Command command_tune;
extern const Command command_check;
extern const Command command_bench;
extern const Command command_replay;
extern const Command command_export;

const Command *const commands[] = {
    &command_tune, &command_check, &command_bench, &command_replay, &command_export, NULL,
};
