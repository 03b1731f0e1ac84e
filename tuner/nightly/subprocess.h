/* Command lines, and running them: `tune` itself for each task, so that no task can take the job down, and Slurm's. */
#ifndef TUNEFORK_NIGHTLY_SUBPROCESS_H
#define TUNEFORK_NIGHTLY_SUBPROCESS_H

#include "base/text.h"

/* `items` ends with NULL. */
typedef struct {
    Arena *arena;
    const char **items;
    size_t count, capacity;
} Words;

/* `more` ends with NULL. Its words must last as long as the list. */
Words words_make(Arena *arena, const char *const *more);
void words_add_all(Words *words, const char *const *more);
#define WORDS(arena, ...) words_make(arena, (const char *const[]){__VA_ARGS__, NULL})
#define words_add(words, ...) words_add_all(words, (const char *const[]){__VA_ARGS__, NULL})
/* Adds "NAME=VALUE" as one word, which no value can turn into another option. */
void words_add_option(Words *words, const char *name, const char *format, ...) PRINTF_LIKE(3);
/* As a POSIX shell would need them. */
const char *words_quoted(const Words *words);

/* Runs a command to its end with both outputs added to the file `log_path`, and passes an interrupt on to it. Its
 * failure gives its own exit status and its last words. */
bool subprocess_run(const Words *command, const char *log_path, Error *error);
/* As subprocess_run, but appends its standard output to `output`. */
bool subprocess_output(const Words *command, Text *output, Error *error);

#endif
