/* Rewrites what the preprocessor cannot turn from CUDA C++ into C++. Every line keeps its number. */
#ifndef TUNEFORK_EMULATOR_TRANSLATE_H
#define TUNEFORK_EMULATOR_TRANSLATE_H

#include "base/text.h"

/* What #include lines call each file, and where it really is. */
typedef struct {
    const char **names, **paths;
    size_t count;
} Includes;

/* Appends `text` to `output`. With `has_twin`, each function that holds PTX becomes a declaration, for the twin to
 * define. Otherwise PTX is an error in any function that is used, but for the conversions of fp16. */
void translate(const char *text, const Includes *includes, bool has_twin, Text *output);

#endif
