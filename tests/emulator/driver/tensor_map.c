/* The driver's call that encodes a tensor map, with the limits that its manual gives. */
#include <cuda.h>
#include <string.h>

#include "driver/device.h"
#include "runtime/tma.h"

_Static_assert(sizeof(TmaMap) <= sizeof(CUtensorMap), "a map must fit");

static const int element_bytes[] = {
    [CU_TENSOR_MAP_DATA_TYPE_UINT8] = 1,    [CU_TENSOR_MAP_DATA_TYPE_UINT16] = 2,
    [CU_TENSOR_MAP_DATA_TYPE_UINT32] = 4,   [CU_TENSOR_MAP_DATA_TYPE_UINT64] = 8,
    [CU_TENSOR_MAP_DATA_TYPE_FLOAT16] = 2,  [CU_TENSOR_MAP_DATA_TYPE_BFLOAT16] = 2,
    [CU_TENSOR_MAP_DATA_TYPE_TFLOAT32] = 4, [CU_TENSOR_MAP_DATA_TYPE_FLOAT32] = 4,
    [CU_TENSOR_MAP_DATA_TYPE_FLOAT64] = 8,
};

CUresult cuTensorMapEncodeTiled(CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t dimensions, void *address,
                                const cuuint64_t *extents, const cuuint64_t *strides_bytes, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    TmaMap map = {.address = address,
                  .dimensions = dimensions,
                  .swizzle_bytes = 16 << swizzle,
                  .rounds_to_tf32 = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
                  .fills_with_nan = fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE};
    unsigned row_bytes = box[0] * element_bytes[type];
    /* A GPU also takes rows that are narrower than their swizzle. */
    if (emulated_device.arch < 90 || (swizzle && row_bytes < map.swizzle_bytes))
        return CUDA_ERROR_NOT_SUPPORTED;
    if (dimensions > TMA_DIMENSION_LIMIT || (uintptr_t)address % 16 || row_bytes % 16 ||
        (swizzle && row_bytes > map.swizzle_bytes))
        return CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < dimensions; i++) {
        if (!extents[i] || !box[i] || box[i] > 256 || !steps[i] || steps[i] > 8 || (i && strides_bytes[i - 1] % 16))
            return CUDA_ERROR_INVALID_VALUE;
        map.strides_bytes[i] = i ? (int64_t)strides_bytes[i - 1] : element_bytes[type];
        map.extents[i] = extents[i];
        map.steps[i] = i ? steps[i] : 1;
        map.box[i] = (box[i] + map.steps[i] - 1) / map.steps[i];
    }
    memcpy(encoded, &map, sizeof map);
    return CUDA_SUCCESS;
}
