/* What a cubin does, apart from what its parts are called. */
#ifndef TUNEFORK_MODEL_CUBIN_H
#define TUNEFORK_MODEL_CUBIN_H

#include "base/digest.h"

/* Covers the code, the data and which symbol each of `names` is. It leaves out debugging information and the names of
 * the symbols that the cubin defines, so a renamed kernel or variable changes nothing. What is not sound ELF is
 * digested whole, with the names. */
Digest cubin_code_digest(const char *bytes, size_t length, const char *const *names, size_t name_count);

#endif
