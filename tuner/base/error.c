#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

void error_format(Error *error, Status status, const char *format, ...) {
    /* The arguments may point into the old message. */
    Error fresh = {.status = status};
    PRINT_ARGUMENTS(fresh.message, format);
    *error = fresh;
}

void error_prefix(Error *error, const char *format, ...) {
    char context[1024];
    PRINT_ARGUMENTS(context, format);
    error_format(error, error->status, "%s: %s", context, error->message);
}

void warn_user(const char *format, ...) {
    fputs(isatty(STDERR_FILENO) ? "\r\033[Ktune: warning: " : "tune: warning: ", stderr);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}
