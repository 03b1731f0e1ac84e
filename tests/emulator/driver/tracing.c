#include "driver/tracing.h"

#include <cupti.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct {
#if CUPTI_API_VERSION >= 130000
    CUpti_ActivityKernel10 kernel;
#else
    CUpti_ActivityKernel9 kernel;
#endif
    char name[64]; /* a copy, since a record outlives its module */
} Record;

static struct {
    bool enabled;
    CUpti_BuffersCallbackRequestFunc provide;
    CUpti_BuffersCallbackCompleteFunc take;
    uint8_t *buffer;
    size_t bytes, used_bytes;
} tracing;

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    if (tracing.buffer)
        tracing.take(NULL, 0, tracing.buffer, tracing.bytes, tracing.used_bytes);
    tracing.buffer = NULL;
    tracing.bytes = tracing.used_bytes = 0;
    return CUPTI_SUCCESS;
}

void tracing_record(const char *name, uint64_t start_ns, uint64_t end_ns) {
    if (!tracing.enabled)
        return;
    if (tracing.used_bytes + sizeof(Record) > tracing.bytes) {
        cuptiActivityFlushAll(0);
        tracing.provide(&tracing.buffer, &tracing.bytes, &(size_t){0});
    }
    Record *record = (Record *)(tracing.buffer + tracing.used_bytes);
    tracing.used_bytes += sizeof *record;
    *record = (Record){
        .kernel = {
            .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .start = start_ns, .end = end_ns, .name = record->name}};
    snprintf(record->name, sizeof record->name, "%s", name);
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc provide,
                                           CUpti_BuffersCallbackCompleteFunc take) {
    tracing.provide = provide;
    tracing.take = take;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    tracing.enabled = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    tracing.enabled = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used_bytes, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(Record) : buffer;
    *record = (CUpti_Activity *)next;
    return next < buffer + used_bytes ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped) {
    *dropped = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
    return CUPTI_ERROR_INVALID_PARAMETER;
}
