#include "runtime/module.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"

static const char MARK[] = "tunefork emulator module ";

void module_pack(Text *image, const Text *shared_object) {
    text_format(image, "%s%zu\n", MARK, shared_object->length);
    text_add_bytes(image, shared_object->data, shared_object->length);
}

static size_t thread_local_bytes(const char *object) {
    ElfW(Ehdr) header;
    ElfW(Phdr) segment;
    memcpy(&header, object, sizeof header);
    for (size_t i = 0; i < header.e_phnum; i++) {
        memcpy(&segment, object + header.e_phoff + i * sizeof segment, sizeof segment);
        if (segment.p_type == PT_TLS)
            return segment.p_memsz;
    }
    return 0;
}

bool module_load(Module *module, const char *image, Error *error) {
    if (!text_starts_with(image, MARK))
        return error_set(error, STATUS_ENVIRONMENT, "it was not compiled by the emulator's compile worker");
    char *object = NULL, path[32];
    size_t bytes = strtoul(image + strlen(MARK), &object, 10);
    object++;
    /* The loader knows an object by its path, so the descriptor stays open to keep the path from being used again. */
    *module = (Module){.descriptor = memfd_create("module", MFD_CLOEXEC)};
    snprintf(path, sizeof path, "/proc/self/fd/%d", module->descriptor);
    if (!file_write_all(module->descriptor, object, bytes) || !(module->handle = dlopen(path, RTLD_NOW))) {
        const char *cause = dlerror();
        close(module->descriptor);
        return error_set(error, STATUS_ENVIRONMENT, "%s", cause ? cause : "there is no room for a module");
    }
    module->kernels = dlsym(module->handle, "emulator_kernels");
    module->symbols = dlsym(module->handle, "emulator_symbols");
    /* Thread-local storage is allocated when a variable in it is first looked up. */
    if (dlsym(module->handle, "emulator_static_shared"))
        dlinfo(module->handle, RTLD_DI_TLS_DATA, &module->static_shared);
    module->static_shared_bytes = thread_local_bytes(object);
    return true;
}

void module_unload(Module *module) {
    dlclose(module->handle);
    close(module->descriptor);
}
