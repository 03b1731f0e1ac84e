/* Asks the compiler what a kernel's pointers point to. Its mangled name would not do: extern "C" leaves the types out,
 * and a template's are unresolved there. The question is a template that is only declared, so no cubin changes. */
#ifndef TUNEFORK_COMPILE_SIGNATURE_H
#define TUNEFORK_COMPILE_SIGNATURE_H

#include "model/binary.h"

bool signature_can_be_asked(const Unit *unit);
/* Appends the C++11 that must follow the source. */
void signature_declare(Text *source);
/* The name expression whose lowered name has the answer for the kernel of this one. */
char *signature_expression(Arena *arena, const char *kernel);
/* Sets the pointees of the kernel's parameters. */
void signature_read(const char *lowered_name, Kernel *kernel);

#endif
