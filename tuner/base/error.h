/* A failure of the user's input or of the environment. Functions that can fail return false (or NULL) and fill an
 * Error; callers add context, and only main prints it. A bad candidate is not an Error: it is a Trial. */
#ifndef TUNEFORK_BASE_ERROR_H
#define TUNEFORK_BASE_ERROR_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
/* In a PRINTF_LIKE function: prints `format` and the arguments after it into an array. */
#define PRINT_ARGUMENTS(array, format)                                                                                 \
    do {                                                                                                               \
        va_list arguments;                                                                                             \
        va_start(arguments, format);                                                                                   \
        vsnprintf(array, sizeof(array), format, arguments);                                                            \
        va_end(arguments);                                                                                             \
    } while (0)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The values are the process's exit statuses. */
typedef enum {
    STATUS_DONE = 0,
    STATUS_NO_RESULT = 1,
    STATUS_BAD_INPUT = 2,
    STATUS_ENVIRONMENT = 3,
    STATUS_INTERRUPTED = 130,
} Status;

typedef struct {
    Status status;
    char message[4096];
} Error;

void error_format(Error *error, Status status, const char *format, ...) PRINTF_LIKE(3);
/* Puts "CONTEXT: " before the message. */
void error_prefix(Error *error, const char *format, ...) PRINTF_LIKE(2);

/* Both are expressions worth false, for `return error_set(...)`. */
#define error_set(...) (error_format(__VA_ARGS__), error_false())
#define error_wrap(...) (error_prefix(__VA_ARGS__), error_false())
/* The same as error_set, worth NULL. */
#define error_null(...) (error_format(__VA_ARGS__), NULL)
static inline bool error_false(void) {
    return false;
}

/* Prints "tune: warning: ..." on standard error, over the live progress line if there is one. */
void warn_user(const char *format, ...) PRINTF_LIKE(1);

#endif
