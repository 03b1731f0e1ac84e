/* The launcher as a shared object, which an exported Python module holds and calls. It needs libc, and the driver's
 * and Python's symbols in the global scope. Any thread may call it, whatever its current context. */
#ifndef TUNEFORK_RUNTIME_LIBRARY_LIBRARY_H
#define TUNEFORK_RUNTIME_LIBRARY_LIBRARY_H

#include <stdbool.h>

#include "runtime/dispatch.h"
#include "runtime/library/python.h"

#pragma GCC visibility push(default)

/* The kernels in a device's primary context, which is PyTorch's. They are never unloaded: a graph may hold them. */
typedef struct LoadedDevice LoadedDevice;
/* A variant at one shape, with the addresses that stay the same from call to call. */
typedef struct Binding Binding;

CUresult tunefork_load(const launcher_tables *tables, int ordinal, LoadedDevice **device);
const char *tunefork_tuned_on(const LoadedDevice *device);
/* Keeps out the launches that take turns, or lets them in again. */
void tunefork_hold_turns(LoadedDevice *device, int holds);

/* Of the variant for that device, or without one for any. `facts` gets the bytes of scratch and of what is prepared,
 * the key of the latter or 0 if no step prepares, and for each tensor whether it is prepared from, its rank and its
 * sizes. */
CUresult tunefork_describe(const launcher_tables *tables, const LoadedDevice *device, const launcher_shape *shape,
                           launcher_precision precision, int64_t *facts);

/* `addresses` has one for each tensor. Those at the `places` are given anew in each call. NULL without memory. */
Binding *tunefork_bind(LoadedDevice *device, const launcher_shape *shape, launcher_precision precision,
                       const uint64_t *addresses, const int64_t *places, int place_count);
void tunefork_unbind(Binding *binding);

typedef struct {
    Binding *binding;
    enum { PART_WHOLE, PART_PREPARING, PART_PREPARED } part;
    CUstream stream;
    uint64_t workspace, prepared, addresses[];
} Request;

/* The caller has seen to the addresses' alignment. */
CUresult tunefork_queue(const Request *request);

/* Python makes functions of these, each with a `self` that its file describes. */
extern const PyMethodDef tunefork_repeat, tunefork_shortcut, tunefork_is_unchanged;

/* For Python's PyDict_AddWatcher. */
int tunefork_note_change(int event, void *dictionary, void *key, void *value);
extern uint64_t tunefork_change_count;

#pragma GCC visibility pop

#endif
