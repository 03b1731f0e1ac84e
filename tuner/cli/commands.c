/* The list of commands, in the order that help shows them. Each is defined in the command_*.c file of its name. */
#include "cli/command.h"

const Command *const commands[] = {
    NULL,
};
