/* Names and values from scripts and result files, made harmless in generated code. */
#ifndef TUNEFORK_EXPORT_SPELLING_H
#define TUNEFORK_EXPORT_SPELLING_H

#include "base/text.h"

/* Letters, digits and '_', not starting with a digit. */
bool spelling_is_identifier(const char *name);
/* Each run of other characters becomes one '_'. The result may start with a digit. */
char *spelling_word(Arena *arena, const char *name);
/* As spelling_word, in capitals. */
char *spelling_macro(Arena *arena, const char *name);
/* A string literal, with its quotes, that means the same bytes in C and in C++. */
char *spelling_string(Arena *arena, const char *text);
/* One line that cannot end, continue or nest a comment of C or Python. */
char *spelling_comment(Arena *arena, const char *text);
/* A whole comment of C++ that shows a line of code nearly as it is, and that cannot go on into the next line. */
char *spelling_line_comment(Arena *arena, const char *text);

#endif
