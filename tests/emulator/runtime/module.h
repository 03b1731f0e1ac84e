/* What stands in a cubin's place: a line that says so and gives a size, then a shared object of that size. */
#ifndef TUNEFORK_EMULATOR_MODULE_H
#define TUNEFORK_EMULATOR_MODULE_H

#include "base/text.h"
#include "emulator.h"

typedef struct {
    void *handle;
    int descriptor;
    const EmulatorKernel *kernels;
    const EmulatorSymbol *symbols;
    /* The __shared__ variables of all its kernels, which are the object's thread-local storage. */
    unsigned char *static_shared;
    size_t static_shared_bytes;
} Module;

void module_pack(Text *image, const Text *shared_object);
/* Each load has variables of its own. */
bool module_load(Module *module, const char *image, Error *error);
void module_unload(Module *module);

#endif
