/* Reflection on compiled code: what a draft of a script needs to know of a unit. */
#ifndef TUNEFORK_COMPILE_WORKER_REFLECTION_H
#define TUNEFORK_COMPILE_WORKER_REFLECTION_H

#include "base/json.h"
#include "model/binary.h"

/* {"kernels": [{"name", "signature"}]}: every kernel and instance in the PTX, as C++ would name it. */
cJSON *reflection_list(const char *ptx, Arena *arena);
/* {"kernels": [K], "constants": [C], "undefined": [NAME]}. K is the kernel with its types, its "ptx" and
 * "has_dynamic_shared". Each C is a variable that it uses and that only the host can fill: a member with its "symbol".
 * Each NAME is a function that another source must define. */
cJSON *reflection_describe(const Kernel *kernel, const char *ptx, const char *debug_ptx, Arena *arena);

#endif
