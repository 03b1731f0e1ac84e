#include "compile/signature.h"

#include <stdlib.h>
#include <string.h>

/* The user's macros are in force, so every name has the prefix. A code is a position among the pointees, from 1. */
static const char BEFORE_CODES[] =
    "template <class, class, int> struct tunefork_if { static const int tunefork_code = 0; };\n"
    "template <class tunefork_t, int tunefork_n> struct tunefork_if<tunefork_t, tunefork_t, tunefork_n> {\n"
    "    static const int tunefork_code = tunefork_n; };\n"
    "template <class tunefork_t> struct tunefork_pointee { static const int tunefork_code = 0\n";
static const char AFTER_CODES[] =
    "; };\n"
    "template <class tunefork_t, unsigned long tunefork_n> struct tunefork_pointee<tunefork_t[tunefork_n]>\n"
    "    : tunefork_pointee<tunefork_t> {};\n"
    "template <class> struct tunefork_parameter { static const int tunefork_code = 0; };\n"
    "template <class tunefork_t> struct tunefork_parameter<tunefork_t *>\n"
    "    : tunefork_pointee<const volatile tunefork_t> {};\n"
    "template <class tunefork_t> struct tunefork_parameter<tunefork_t *__restrict__>\n"
    "    : tunefork_parameter<tunefork_t *> {};\n"
    "template <int...> struct tunefork_codes {};\n"
    "template <class... tunefork_t> __device__ tunefork_codes<tunefork_parameter<tunefork_t>::tunefork_code...>\n"
    "    tunefork_ask(void (*)(tunefork_t...));\n"
    "__device__ tunefork_codes<> tunefork_ask(...);\n"
    "template <class> __global__ void tunefork_signature();\n";

bool signature_can_be_asked(const Unit *unit) {
    for (size_t i = 0; i < unit->option_count; i++)
        if (text_ends_with(unit->options[i], "c++03"))
            return false;
    return true;
}

void signature_declare(Text *source) {
    text_add(source, BEFORE_CODES);
    for (const Pointee *pointee = pointees; pointee->name; pointee++) {
        if (pointee->macro)
            text_format(source, "#ifdef %s\n", pointee->macro);
        text_format(source, "| tunefork_if<tunefork_t, const volatile %s, %d>::tunefork_code\n%s", pointee->name,
                    (int)(pointee - pointees) + 1, pointee->macro ? "#endif\n" : "");
    }
    text_add(source, AFTER_CODES);
}

char *signature_expression(Arena *arena, const char *kernel) {
    return arena_format(arena, "tunefork_signature<decltype(tunefork_ask(%s))>", kernel);
}

/* An int among a template's arguments is mangled as "Li7E". */
void signature_read(const char *lowered_name, Kernel *kernel) {
    const char *at = lowered_name;
    for (size_t i = 0; i < kernel->parameter_count && (at = strstr(at, "Li")); i++) {
        long code = strtol(at += 2, NULL, 10);
        for (const Pointee *pointee = pointees; pointee->name; pointee++)
            if (pointee - pointees + 1 == code)
                kernel->parameters[i].pointee = pointee;
    }
}
