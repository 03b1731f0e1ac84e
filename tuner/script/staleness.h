/* Whether a stored entry is still what was validated and timed. Equal plan keys say so at once. Where those differ the
 * plan is compiled, and an equal binary key says so too. The same goes for a reference that is a kernel. */
#ifndef TUNEFORK_SCRIPT_STALENESS_H
#define TUNEFORK_SCRIPT_STALENESS_H

#include "compile/build.h"
#include "model/result.h"
#include "script/space.h"

/* Started when something must first be compiled, unless it is given. Whoever holds it frees the compiler. */
typedef struct {
    CompilerSettings settings;
    Compiler *compiler;
} LazyCompiler;

/* Sets `*why` to what has changed about the entry, which the script now plans as `plan`, or to NULL. Other rules are no
 * such change (see result_staleness), and neither is another compiler: only a Build's binary key shows that. */
bool staleness_find(LazyCompiler *lazy, const Instance *instance, const Result *result, const ResultEntry *entry,
                    const Plan *plan, const char **why, Error *error);
/* The same, and that its steps still follow from the size as they did. `instance` is at the piece's own shape. */
bool staleness_of_piece(LazyCompiler *lazy, const Instance *instance, const ResultPiece *piece, const Plan *plan,
                        const char **why, Error *error);

#endif
