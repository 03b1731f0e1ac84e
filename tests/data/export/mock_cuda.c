/* Stands in for libcuda: prints each call that queues work, and refuses what the driver would. It reads the real
 * cubins for their kernels' parameters and their constants' sizes. MOCK_GPU="ARCH SMS SHARED_BYTES NAME" is the device,
 * MOCK_DRIVER the driver's version, and MOCK_LOAD_ERROR what loading a module returns. Streams from CAPTURING_STREAM on
 * are all part of one capture. */
#include <cuda.h>
#include <elf.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CAPTURING_STREAM = 100, DEFAULT_SHARED_BYTES = 48 << 10, MOST_PARAMETERS = 4096, MOST_NODES = 4096 };

struct CUfunc_st {
    char name[200];
    unsigned parameter_bytes[MOST_PARAMETERS + 1];
    int shared_bytes;
    struct CUfunc_st *next;
};

struct CUmod_st {
    char *image;
    CUfunction functions;
};

/* A graph is the lines of its calls, which its launch prints as if they were made anew. It is its own executable. */
struct CUgraphNode_st {
    char *line;
    CUlaunchAttribute attributes[3];
    unsigned attribute_count;
};

struct CUgraph_st {
    CUgraphNode nodes[MOST_NODES];
    size_t count;
};

static long event_count;
int mock_live_objects, mock_updated_nodes, mock_recordings;
_Atomic int mock_queued_calls;
/* What launches return, and what updates of nodes do. */
CUresult mock_launch_error, mock_update_error;
static _Thread_local CUgraph captured;
/* What the next call is to replace. */
static _Thread_local CUgraphNode updated;

static void read_gpu(int values[3], char name[128]) {
    const char *gpu = getenv("MOCK_GPU") ? getenv("MOCK_GPU") : "90 132 232448 a typical H100";
    sscanf(gpu, "%d %d %d %127[^\n]", &values[0], &values[1], &values[2], name);
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    read_gpu((int[3]){0}, name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    int values[3];
    read_gpu(values, (char[128]){0});
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR            ? values[0] / 10
             : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR          ? values[0] % 10
             : attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT              ? values[1]
             : attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? values[2]
                                                                                  : -1;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = getenv("MOCK_DRIVER") ? atoi(getenv("MOCK_DRIVER")) : CUDA_VERSION;
    return CUDA_SUCCESS;
}

#define SUCCEEDS(call)                                                                                                 \
    CUresult call {                                                                                                    \
        return CUDA_SUCCESS;                                                                                           \
    }
SUCCEEDS(cuInit(unsigned flags))
SUCCEEDS(cuDeviceGet(CUdevice *device, int ordinal))
SUCCEEDS(cuCtxGetDevice(CUdevice *device))
SUCCEEDS(cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device))
SUCCEEDS(cuCtxGetCurrent(CUcontext *context))
SUCCEEDS(cuStreamCreate(CUstream *stream, unsigned flags))
SUCCEEDS(cuStreamDestroy(CUstream stream))
SUCCEEDS(cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode))
SUCCEEDS(cuCtxPushCurrent(CUcontext context))
SUCCEEDS(cuCtxPopCurrent(CUcontext *context))

static const Elf64_Shdr *section_at(const char *image, size_t index) {
    return (const Elf64_Shdr *)(image + ((const Elf64_Ehdr *)image)->e_shoff) + index;
}

static const Elf64_Shdr *find_section(const char *image, const char *prefix, const char *name) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    for (size_t i = 0; i < header->e_shnum; i++) {
        const char *own = image + section_at(image, header->e_shstrndx)->sh_offset + section_at(image, i)->sh_name;
        if (!strncmp(own, prefix, strlen(prefix)) && !strcmp(own + strlen(prefix), name))
            return section_at(image, i);
    }
    return NULL;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    const Elf64_Ehdr *header = image;
    if (getenv("MOCK_LOAD_ERROR"))
        return atoi(getenv("MOCK_LOAD_ERROR"));
    if (memcmp(image, ELFMAG, SELFMAG))
        return CUDA_ERROR_INVALID_IMAGE;
    size_t bytes = header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
    *module = calloc(1, sizeof **module);
    (*module)->image = memcpy(malloc(bytes), image, bytes);
    mock_live_objects++;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    for (CUfunction function = module->functions, next; function; function = next) {
        next = function->next;
        free(function);
    }
    free(module->image);
    free(module);
    mock_live_objects--;
    return CUDA_SUCCESS;
}

/* A kernel's information is a list of (format, attribute, 16 bits), where format 4 has that many bytes after it. */
CUresult cuModuleGetFunction(CUfunction *result, CUmodule module, const char *name) {
    enum { HAS_PAYLOAD = 4, PARAMETER = 0x17, SIZE_SHIFT = 18 };
    const Elf64_Shdr *info = find_section(module->image, ".nv.info.", name);
    if (!info)
        return CUDA_ERROR_NOT_FOUND;
    CUfunction function = calloc(1, sizeof *function);
    *function = (struct CUfunc_st){.shared_bytes = DEFAULT_SHARED_BYTES, .next = module->functions};
    snprintf(function->name, sizeof function->name, "%s", name);
    const uint32_t *word = (const uint32_t *)(module->image + info->sh_offset), *end = word + info->sh_size / 4;
    for (; word < end; word += 1 + ((*word & 0xff) == HAS_PAYLOAD ? (*word >> 16) / 4 : 0))
        if ((*word >> 8 & 0xff) == PARAMETER)
            function->parameter_bytes[word[2] & 0xffff] = word[3] >> SIZE_SHIFT;
    *result = module->functions = function;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
    const Elf64_Shdr *table = find_section(module->image, ".symtab", "");
    const Elf64_Sym *symbols = (const Elf64_Sym *)(module->image + table->sh_offset);
    const char *names = module->image + section_at(module->image, table->sh_link)->sh_offset;
    for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++) {
        *address = 0xc000;
        *bytes = symbols[i].st_size;
        if (!strcmp(names + symbols[i].st_name, name))
            return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    *value = function->shared_bytes;
    return attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        function->shared_bytes = value;
    else if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED && value)
        strcat(function->name, "+large");
    else if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT && value == 100)
        strcat(function->name, "+shared");
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *dims, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    if ((uintptr_t)map % 64 || rank < 2 || rank > 5 || interleave || fill)
        return CUDA_ERROR_INVALID_VALUE;
    snprintf((char *)map, sizeof *map, "map(%s %p %lux%lu by %lu box %ux%u by %ux%u%s%s)",
             type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32  ? "tf32"
             : type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32 ? "f32"
                                                       : "other",
             address, dims[0], dims[1], strides[0], box[0], box[1], steps[0], steps[1],
             swizzle == CU_TENSOR_MAP_SWIZZLE_64B ? " swizzle64" : "",
             promotion == CU_TENSOR_MAP_L2_PROMOTION_L2_128B ? " promote128" : "");
    return CUDA_SUCCESS;
}

static CUresult note(CUstream stream, const char *format, ...) {
    char line[32 * MOST_PARAMETERS];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    CUgraphNode node = updated    ? updated
                       : captured ? captured->nodes[captured->count++] = calloc(1, sizeof *node)
                                  : NULL;
    updated = NULL;
    if (node) {
        free(node->line);
        node->line = strdup(line);
    } else {
        printf("%ld: %s\n", (long)stream, line);
        fflush(stdout);
        mock_queued_calls++;
    }
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    char line[32 * MOST_PARAMETERS] = "", *end = line;
    if (mock_launch_error)
        return mock_launch_error;
    if ((int)config->sharedMemBytes > function->shared_bytes)
        return CUDA_ERROR_INVALID_VALUE;
    for (const CUlaunchAttribute *it = config->attrs; it < config->attrs + config->numAttrs; it++) {
        if (it->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            end += sprintf(end, " cluster %u,%u,%u", it->value.clusterDim.x, it->value.clusterDim.y,
                           it->value.clusterDim.z);
        if (it->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            end += sprintf(end, " dependent=%d", it->value.programmaticStreamSerializationAllowed);
        if (it->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
            end += sprintf(end, " cooperative=%d", it->value.cooperative);
    }
    for (size_t i = 0; function->parameter_bytes[i]; i++) {
        unsigned long bits = 0;
        if (function->parameter_bytes[i] <= sizeof bits)
            end += sprintf(end, " %lx", *(unsigned long *)memcpy(&bits, parameters[i], function->parameter_bytes[i]));
        else
            for (size_t j = 0; j < function->parameter_bytes[i];) {
                const char *at = (const char *)parameters[i] + j;
                int is_map = !strncmp(at, "map(", 4);
                *end++ = j ? ',' : ' ';
                end += is_map ? sprintf(end, "%s", at) : sprintf(end, "%x", *(const unsigned *)at);
                j += is_map ? sizeof(CUtensorMap) : sizeof(unsigned);
            }
    }
    note(config->hStream, "%s<<<%u,%u,%u %u,%u,%u %u>>>%s", function->name, config->gridDimX, config->gridDimY,
         config->gridDimZ, config->blockDimX, config->blockDimY, config->blockDimZ, config->sharedMemBytes, line);
    if (captured) {
        CUgraphNode node = captured->nodes[captured->count - 1];
        node->attribute_count = config->numAttrs;
        memcpy(node->attributes, config->attrs, config->numAttrs * sizeof *config->attrs);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    return note(stream, "set8 %llx %x %zu", to, value, count);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
    return note(stream, "set16 %llx %x %zu", to, value, count);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return note(stream, "set32 %llx %x %zu", to, value, count);
}

CUresult cuMemsetD2D32Async(CUdeviceptr to, size_t pitch, unsigned value, size_t width, size_t rows, CUstream stream) {
    return note(stream, "set32 %llx %x %zux%zu by %zu", to, value, width, rows, pitch);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return note(stream, "copy %llx to %llx %zu", from, to, bytes);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    *event = (CUevent)++event_count;
    mock_live_objects++;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    mock_live_objects--;
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return note(stream, "wait %ld%s", (long)event, flags == CU_EVENT_WAIT_EXTERNAL ? " external" : "");
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    *status = (long)stream >= CAPTURING_STREAM ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    captured = calloc(1, sizeof *captured);
    mock_recordings++;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    *graph = captured;
    captured = NULL;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    *executable = (CUgraphExec)graph;
    mock_live_objects++;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    for (size_t i = 0; i < graph->count; i++) {
        free(graph->nodes[i]->line);
        free(graph->nodes[i]);
    }
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    mock_live_objects--;
    return CUDA_SUCCESS;
}

#define UPDATE(node, call) (mock_update_error ? mock_update_error : (mock_updated_nodes++, updated = node, call))

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *it) {
    CUlaunchConfig config = {it->gridDimX,  it->gridDimY,       it->gridDimZ, it->blockDimX,    it->blockDimY,
                             it->blockDimZ, it->sharedMemBytes, NULL,         node->attributes, node->attribute_count};
    return UPDATE(node, cuLaunchKernelEx(&config, it->func, it->kernelParams, NULL));
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec graph, CUgraphNode node, const CUDA_MEMCPY3D *it,
                                        CUcontext context) {
    return UPDATE(node,
                  cuMemcpyDtoDAsync(it->dstDevice, it->srcDevice, it->WidthInBytes * it->Height * it->Depth, NULL));
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec graph, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *it,
                                        CUcontext context) {
    return UPDATE(node,
                  note(NULL, "set%u %llx %x %zu", 8 * it->elementSize, it->dst, it->value, it->width * it->height));
}

/* A small number stands for a graph of the caller's. */
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    if ((uintptr_t)graph < CAPTURING_STREAM)
        return note(stream, "graph %ld", (long)graph);
    if ((long)stream >= CAPTURING_STREAM)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    for (size_t i = 0; i < ((CUgraph)graph)->count; i++)
        printf("%ld: %s\n", (long)stream, ((CUgraph)graph)->nodes[i]->line);
    fflush(stdout);
    return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    return note(stream, "record %ld%s", (long)event, flags == CU_EVENT_RECORD_EXTERNAL ? " external" : "");
}

#if CUDA_VERSION >= 13000
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **last, const CUgraphEdgeData **edges, size_t *count) {
#else
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **last, size_t *count) {
#endif
    if (id)
        *id = 7;
    if (last) {
        *last = &captured->nodes[captured->count - 1];
        *count = 1;
    }
    return cuStreamIsCapturing(stream, status);
}
