/* What the fuzz targets share. Each defines fuzz_one, and runs in an empty temporary folder. Beyond the sanitizers'
 * findings, a target fails when a REQUIRE does not hold. */
#ifndef TUNEFORK_TESTS_FUZZ_SUPPORT_H
#define TUNEFORK_TESTS_FUZZ_SUPPORT_H

#include "script/space.h"

/* `input` has a NUL after its `length` bytes. The arena is freed after the call. */
void fuzz_one(const char *input, size_t length, Arena *arena);

void fuzz_require(bool holds, const char *condition, const char *detail);
#define REQUIRE(condition) fuzz_require(condition, #condition, "")
/* A refusal must be worded for the user, and not be a slip in the tuner's own Lua. */
void fuzz_check_refusal(const Error *error);

/* Returns `name`. */
const char *fuzz_write(const char *name, const char *bytes, size_t length);
/* False when paths in the text might lead out of the temporary folder, to a device or a pipe. */
bool fuzz_stays_inside(const char *text);
/* Opens the first shape and plans its default, then frees the space, which is NULL if `error` says why. */
void fuzz_use_space(Space *space, Arena *arena, Error *error);
/* A small script with two families, loaded afresh. */
Space *fuzz_sample_space(void);

#endif
