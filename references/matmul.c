/* out = activation(a b + bias) on cuBLASLt, for row-major a (m x k), b (k x n) and a dense out (m x n).
 *
 * cuBLASLt is column-major, where the same memory holds each matrix's transpose. It is therefore asked for
 * out' = b' a', with b first; its bias, one value for each row of out', is then one for each column of out. */
#include <limits.h>

#include "references/call.h"

enum { BUFFER_A, BUFFER_B, BUFFER_BIAS, BUFFER_OUT, BUFFER_COUNT };

typedef struct {
    int64_t rows, columns, leading, batch_stride; /* as row-major, before any transposition */
    bool transposed;
} Matrix;

typedef struct {
    cublasLtMatmulDesc_t product;
    cublasLtMatrixLayout_t a, b, out;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulAlgo_t algorithms[CALL_ALGORITHM_LIMIT];
} Matmul;

static const struct {
    cublasComputeType_t compute;
    cudaDataType_t operands, sums;
} modes[MATH_COUNT] = {
    [MATH_FP64] = {CUBLAS_COMPUTE_64F, CUDA_R_64F, CUDA_R_64F},
    [MATH_FP32] = {CUBLAS_COMPUTE_32F, CUDA_R_32F, CUDA_R_32F},
    [MATH_TF32] = {CUBLAS_COMPUTE_32F_FAST_TF32, CUDA_R_32F, CUDA_R_32F},
    [MATH_FP16] = {CUBLAS_COMPUTE_32F, CUDA_R_16F, CUDA_R_32F},
    [MATH_BF16] = {CUBLAS_COMPUTE_32F, CUDA_R_16BF, CUDA_R_32F},
};

static const char *const activation_names[] = {"none", "relu", "gelu"};
static const cublasLtEpilogue_t epilogues[][2] = {
    {CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS},
    {CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_RELU_BIAS},
    {CUBLASLT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU_BIAS},
};

#define SET_LAYOUT(layout, name, value)                                                                                \
    CUBLAS_OK(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_##name, &(value), sizeof(value))
#define SET_PRODUCT(name, value)                                                                                       \
    CUBLAS_OK(cublasLtMatmulDescSetAttribute, matmul->product, CUBLASLT_MATMUL_DESC_##name, &(value), sizeof(value))
#define SET_PREFERENCE(name, value)                                                                                    \
    CUBLAS_OK(cublasLtMatmulPreferenceSetAttribute, matmul->preference, CUBLASLT_MATMUL_PREF_##name, &(value),         \
              sizeof(value))

static bool describe_matrix(cublasLtMatrixLayout_t *layout, cudaDataType_t type, Matrix matrix, int32_t batch,
                            Error *error) {
    int64_t contiguous = matrix.transposed ? matrix.rows : matrix.columns;
    int64_t strided = matrix.transposed ? matrix.columns : matrix.rows;
    return CUBLAS_OK(cublasLtMatrixLayoutCreate, layout, type, contiguous, strided, matrix.leading) &&
           (batch == 1 || (SET_LAYOUT(*layout, BATCH_COUNT, batch) &&
                           SET_LAYOUT(*layout, STRIDED_BATCH_OFFSET, matrix.batch_stride)));
}

static bool describe_product(LibraryCall *call, const cJSON *attributes, Error *error) {
    Matmul *matmul = call->state;
    Decoder decoder = {.error = error};
    int64_t m = decode_size(&decoder, attributes, "m"), n = decode_size(&decoder, attributes, "n");
    int64_t k = decode_size(&decoder, attributes, "k");
    int32_t batch = decode_integer(&decoder, attributes, "batch", 1, INT_MAX);
    Matrix a = {m, k, decode_size(&decoder, attributes, "a_leading"),
                decode_size(&decoder, attributes, "a_batch_stride"), json_flag(attributes, "a_transposed")};
    Matrix b = {k, n, decode_size(&decoder, attributes, "b_leading"),
                decode_size(&decoder, attributes, "b_batch_stride"), json_flag(attributes, "b_transposed")};
    int activation = decode_choice(&decoder, attributes, "activation", activation_names, COUNT_OF(activation_names));
    if (decoder.failed) {
        return false;
    }
    const void *bias = call->buffers[BUFFER_BIAS];
    uint32_t epilogue = epilogues[activation][bias != NULL];
    int32_t first = b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N, second = a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    cudaDataType_t operands = modes[call->math].operands, sums = modes[call->math].sums;
    /* The bias has the result's type. */
    cudaDataType_t result = json_flag(attributes, "narrow_result") ? operands : sums;
    return describe_matrix(&matmul->a, operands, a, batch, error) &&
           describe_matrix(&matmul->b, operands, b, batch, error) &&
           describe_matrix(&matmul->out, result, (Matrix){m, n, n, m * n, false}, batch, error) &&
           CUBLAS_OK(cublasLtMatmulDescCreate, &matmul->product, modes[call->math].compute, sums) &&
           SET_PRODUCT(TRANSA, first) && SET_PRODUCT(TRANSB, second) && SET_PRODUCT(EPILOGUE, epilogue) &&
           (!bias || SET_PRODUCT(BIAS_POINTER, bias));
}

/* Unless told otherwise, the heuristic takes every address to be a multiple of 256. */
static bool describe_preference(LibraryCall *call, Error *error) {
    Matmul *matmul = call->state;
    uint64_t workspace_bytes = CALL_CUBLAS_WORKSPACE_BYTES;
    uint32_t first = call_alignment(call->buffers[BUFFER_B], 256);
    uint32_t second = call_alignment(call->buffers[BUFFER_A], 256);
    uint32_t out = call_alignment(call->buffers[BUFFER_OUT], 256);
    return CUBLAS_OK(cublasLtMatmulPreferenceCreate, &matmul->preference) &&
           SET_PREFERENCE(MAX_WORKSPACE_BYTES, workspace_bytes) && SET_PREFERENCE(MIN_ALIGNMENT_A_BYTES, first) &&
           SET_PREFERENCE(MIN_ALIGNMENT_B_BYTES, second) && SET_PREFERENCE(MIN_ALIGNMENT_C_BYTES, out) &&
           SET_PREFERENCE(MIN_ALIGNMENT_D_BYTES, out);
}

static int setting(const cublasLtMatmulAlgo_t *algorithm, cublasLtMatmulAlgoConfigAttributes_t name) {
    int32_t value = -1;
    size_t written = 0;
    cublasLtMatmulAlgoConfigGetAttribute(algorithm, name, &value, sizeof value, &written);
    return value;
}

static bool prepare(LibraryCall *call, const cJSON *attributes, Error *error) {
    Matmul *matmul = call->state;
    Library *library = call->library;
    cublasLtMatmulHeuristicResult_t found[CALL_ALGORITHM_LIMIT];
    int count = 0;
    if (!describe_product(call, attributes, error) || !describe_preference(call, error) ||
        !(library->cublas_lt || CUBLAS_OK(cublasLtCreate, &library->cublas_lt)) ||
        !CUBLAS_OK(cublasLtMatmulAlgoGetHeuristic, library->cublas_lt, matmul->product, matmul->b, matmul->a,
                   matmul->out, matmul->out, matmul->preference, CALL_ALGORITHM_LIMIT, found, &count)) {
        return false;
    }
    for (int i = 0; i < count; i++) {
        const cublasLtMatmulAlgo_t *algorithm = &found[i].algo;
        if (found[i].state == CUBLAS_STATUS_SUCCESS) {
            matmul->algorithms[call->algorithm_count] = *algorithm;
            call_add_algorithm(call, "cuBLASLt heuristic %d: algorithm %d, tile %d, split-K %d", i + 1,
                               setting(algorithm, CUBLASLT_ALGO_CONFIG_ID),
                               setting(algorithm, CUBLASLT_ALGO_CONFIG_TILE_ID),
                               setting(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM));
        }
    }
    if (call->algorithm_count == 0) {
        return error_set(error, STATUS_NO_RESULT, "cuBLASLt has no algorithm for this product");
    }
    return call_reserve(call, CALL_CUBLAS_WORKSPACE_BYTES, error);
}

static bool run(LibraryCall *call, size_t algorithm, Error *error) {
    const Matmul *matmul = call->state;
    void *out = call->buffers[BUFFER_OUT];
    return CUBLAS_OK(cublasLtMatmul, call->library->cublas_lt, matmul->product, call_one(call), call->buffers[BUFFER_B],
                     matmul->b, call->buffers[BUFFER_A], matmul->a, call_zero(call), out, matmul->out, out, matmul->out,
                     &matmul->algorithms[algorithm], call->workspace->memory, CALL_CUBLAS_WORKSPACE_BYTES,
                     call->library->stream);
}

static void release(LibraryCall *call) {
    Matmul *matmul = call->state;
    cublasLtMatrixLayout_t layouts[] = {matmul->a, matmul->b, matmul->out};
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        if (layouts[i]) {
            cublasLtMatrixLayoutDestroy(layouts[i]);
        }
    }
    if (matmul->product) {
        cublasLtMatmulDescDestroy(matmul->product);
    }
    if (matmul->preference) {
        cublasLtMatmulPreferenceDestroy(matmul->preference);
    }
}

const Operation matmul_operation = {"matmul", BUFFER_COUNT, sizeof(Matmul), prepare, run, release};
