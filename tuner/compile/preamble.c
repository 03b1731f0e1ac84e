#include "compile/preamble.h"

#include <string.h>

/* A factor of 0 leaves the choice to the compiler, which is what Kernel Tuner means by it. */
enum { UNROLL_ZERO_WARNING = 20168 };

/* nvcc expands no macro in "#pragma unroll", so there the name must also be a constant. */
static bool is_unroll_factor(const char *define, const char *equals) {
    int64_t factor = 0;
    return strstr(define, "loop_unroll_factor") && *equals && text_to_integer(equals + 1, &factor);
}

void preamble_define(const char *define, Text *text) {
    const char *equals = strchrnul(define, '=');
    text_format(text, "#define %.*s %s\n", (int)(equals - define), define, *equals ? equals + 1 : "");
}

void preamble_write(const Unit *unit, Text *text) {
    for (size_t i = 0; i < unit->define_count; i++) {
        const char *define = unit->defines[i], *equals = strchrnul(define, '=');
        if (is_unroll_factor(define, equals))
            text_format(text, "#pragma nv_diag_suppress %d\n__attribute__((unused)) constexpr int %s;\n",
                        UNROLL_ZERO_WARNING, define);
        preamble_define(define, text);
    }
}
