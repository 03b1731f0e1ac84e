/* Command lines, and running them: `tune` itself for each task, so that no task can take the job down, and Slurm's. */
#ifndef TUNEFORK_NIGHTLY_SUBPROCESS_H
#define TUNEFORK_NIGHTLY_SUBPROCESS_H

#include "base/text.h"

/* Set `arena`; the rest starts zeroed. `items` ends with NULL once anything was added. */
typedef struct {
    Arena *arena;
    const char **items;
    size_t count, capacity;
} Words;

/* The word must last as long as the list. */
void words_add(Words *words, const char *word);
void words_add_all(Words *words, const Words *more);
/* Adds "NAME=VALUE" as one word, which no value can turn into another option. */
void words_add_option(Words *words, const char *name, const char *format, ...) PRINTF_LIKE(3);
/* As a POSIX shell would need them. */
const char *words_quoted(const Words *words);

bool subprocess_is_on_path(const char *name);
/* Runs a command to its end with both outputs added to the file `log_path`, and passes an interrupt on to it. Its
 * failure gives its own exit status and its last words. */
bool subprocess_run(const Words *command, const char *log_path, Error *error);
/* As subprocess_run, but appends its standard output to `output`. */
bool subprocess_output(const Words *command, Text *output, Error *error);

#endif
