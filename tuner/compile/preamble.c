#include "compile/preamble.h"

#include <string.h>

void preamble_write(const Unit *unit, Text *text) {
    for (size_t i = 0; i < unit->define_count; i++) {
        const char *define = unit->defines[i], *equals = strchrnul(define, '=');
        text_format(text, "#define %.*s %s\n", (int)(equals - define), define, *equals ? equals + 1 : "");
    }
}
