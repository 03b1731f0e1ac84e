/* All that an exported launcher holds: the export set's plans and the general variant, compiled and lowered. */
#ifndef TUNEFORK_EXPORT_PACKAGE_H
#define TUNEFORK_EXPORT_PACKAGE_H

#include "export/export_set.h"
#include "export/launch_tables.h"

/* One compile, shared by every variant that has it. */
typedef struct {
    const Unit *unit;
    const Device *device;
    const Binary *binary;
} PackedUnit;

typedef struct {
    ExportSet set;
    LaunchTables tables;
    PackedUnit *units;
    size_t unit_count, unit_capacity;
    const cJSON *sizes;     /* of some variant: every one has these dimensions */
    const Problem *problem; /* and these tensors */
    int64_t driver_version; /* the oldest that runs the cubins: 13000 for CUDA 13.0 */
    Text other_binaries;    /* a line for each variant whose binaries are not the validated ones */
} Package;

/* Free it even after a failure. */
bool package_open(Package *package, const ExportRequest *request, Error *error);
void package_free(Package *package);

/* As export_set_describe, with what holds for the cubins. */
void package_describe(Package *package, const char *margin, Text *output);

/* Appends the text of a @hole@. */
typedef void HoleFiller(Package *package, const char *hole, void *context, Text *output);
/* Appends a file of runtime/ with @name@, @NAME@, @driver_version@ and @counts@ filled in, and others by `fill`. */
void package_expand(Package *package, const char *file, HoleFiller *fill, void *context, Text *output);

#endif
