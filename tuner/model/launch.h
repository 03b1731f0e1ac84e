/* Whether a launch fits its compiled kernel. */
#ifndef TUNEFORK_MODEL_LAUNCH_H
#define TUNEFORK_MODEL_LAUNCH_H

#include "model/binary.h"
#include "model/device.h"

/* Appends what is wrong, if a launch's arguments do not fit its kernel's parameters. If they do, it appends a line for
 * each tensor that is read as a type that may be a mistake. */
bool kernel_takes(const Kernel *kernel, const char *name, const Step *launch, Text *why);
/* Appends why the driver would refuse the launch's block, cluster, grid or tensor maps for this kernel, if it would. */
bool kernel_runs_as(const Kernel *kernel, const char *name, const Step *launch, const Device *device, Text *why);

#endif
