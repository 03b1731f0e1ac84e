/* Replaces the dense row-major matrix x with the solution of A X = x (`left`) or X A = x, for a triangular A.
 *
 * cuBLAS is column-major and sees both matrices transposed, which swaps the sides, the triangles and the sizes. */
#include <limits.h>

#include "references/call.h"

enum { BUFFER_A, BUFFER_X, BUFFER_COUNT };

typedef struct {
    cublasSideMode_t side;
    cublasFillMode_t triangle;
    int rows, columns, order;
} Solve;

static bool prepare(LibraryCall *call, const cJSON *attributes, Error *error) {
    Solve *solve = call->state;
    Library *library = call->library;
    Decoder decoder = {.error = error};
    bool left = json_flag(attributes, "left");
    solve->side = left ? CUBLAS_SIDE_RIGHT : CUBLAS_SIDE_LEFT;
    solve->triangle = json_flag(attributes, "upper") ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
    solve->rows = decode_integer(&decoder, attributes, "rows", 1, INT_MAX);
    solve->columns = decode_integer(&decoder, attributes, "columns", 1, INT_MAX);
    solve->order = left ? solve->rows : solve->columns;
    call_add_algorithm(call, "cuBLAS trsm");
    return !decoder.failed &&
           (library->cublas || (CUBLAS_OK(cublasCreate, &library->cublas) &&
                                CUBLAS_OK(cublasSetStream, library->cublas, library->stream))) &&
           call_reserve(call, CALL_CUBLAS_WORKSPACE_BYTES, error);
}

static bool run(LibraryCall *call, size_t algorithm, Error *error) {
    (void)algorithm;
    const Solve *solve = call->state;
    cublasHandle_t handle = call->library->cublas;
    void *a = call->buffers[BUFFER_A], *x = call->buffers[BUFFER_X];
    /* Without a workspace of ours, cuBLAS would put allocations into a captured graph. */
    if (!CUBLAS_OK(cublasSetWorkspace, handle, call->workspace->memory, CALL_CUBLAS_WORKSPACE_BYTES) ||
        !CUBLAS_OK(cublasSetMathMode, handle,
                   call->math == MATH_TF32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH)) {
        return false;
    }
    if (call->math == MATH_FP64) {
        return CUBLAS_OK(cublasDtrsm, handle, solve->side, solve->triangle, CUBLAS_OP_N, CUBLAS_DIAG_NON_UNIT,
                         solve->columns, solve->rows, call_one(call), a, solve->order, x, solve->columns);
    }
    return CUBLAS_OK(cublasStrsm, handle, solve->side, solve->triangle, CUBLAS_OP_N, CUBLAS_DIAG_NON_UNIT,
                     solve->columns, solve->rows, call_one(call), a, solve->order, x, solve->columns);
}

const Operation solve_operation = {"solve", BUFFER_COUNT, sizeof(Solve), prepare, run, NULL};
