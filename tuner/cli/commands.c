/* The list of commands, in the order that help shows them. Each is defined in the command_*.c file of its name. */
#include "cli/command.h"

extern const Command command_tune;
extern const Command command_check;
extern const Command command_bench;
extern const Command command_replay;
extern const Command command_export;
extern const Command command_report;
extern const Command command_compare;
extern const Command command_merge;
extern const Command command_nightly;
extern const Command command_init;
extern const Command command_import;
extern const Command command_manual;
extern const Command command_completion;

const Command *const commands[] = {
    &command_tune,       &command_check, &command_bench,   &command_replay, &command_export, &command_report,
    &command_compare,    &command_merge, &command_nightly, &command_init,   &command_import, &command_manual,
    &command_completion, NULL,
};
