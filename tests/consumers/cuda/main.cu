// Runs two exports of gemm_gelu from one CUDA program, the second through a graph, and checks both.
#include <cmath>
#include <cstdio>

#include "fastest.cuh"
#include "portable.cuh"

#define CHECK(call) check(call, #call)

static void check(int result, const char *call) {
    if (result != 0) {
        std::fprintf(stderr, "%s: CUDA error %d\n", call, result);
        std::exit(1);
    }
}

constexpr int M = 128, K = 1024, N = 512;

static float *draw(int count) {
    float *array = nullptr;
    CHECK(cudaMallocManaged(&array, count * sizeof(float)));
    for (int i = 0; i < count; i++)
        array[i] = 2.0F * std::rand() / RAND_MAX - 1;
    return array;
}

struct Problem {
    float *x = draw(M * K), *weight = draw(N * K), *bias = draw(N), *subtract = draw(N), *y = draw(M * K);

    // Also spoils y, so that the next launch must write it again.
    bool is_solved(const char *variant) const {
        CHECK(cudaDeviceSynchronize());
        double difference = 0, norm = 0;
        for (int row = 0; row < M; row++) {
            double mean = 0;
            for (int j = 0; j < N; j++) {
                mean += (double(bias[j]) - subtract[j]) / N;
                for (int k = 0; k < K; k++)
                    mean += double(x[row * K + k]) * weight[j * K + k] / N;
            }
            for (int i = row * K; i < (row + 1) * K; i++) {
                double wanted = x[i] + mean * (1 + std::erf(mean / std::sqrt(2.0))) / 2;
                difference += (y[i] - wanted) * (y[i] - wanted);
                norm += wanted * wanted;
                y[i] = NAN;
            }
        }
        std::printf("%s: relative error %.2g\n", variant, std::sqrt(difference / norm));
        return std::sqrt(difference / norm) <= 5e-6;
    }
};

int main() {
    fastest_handle *fastest = nullptr;
    portable_handle *portable = nullptr;
    CHECK(fastest_load(&fastest));
    CHECK(portable_load(&portable));

    // Members are in the order of their names.
    Problem p;
    fastest_shape shape{K, M, N};
    fastest_tensors tensors{p.bias, p.subtract, p.weight, p.x, p.y};
    portable_shape same_shape{K, M, N};
    portable_tensors same_tensors{p.bias, p.subtract, p.weight, p.x, p.y};
    size_t bytes = 0, other_bytes = 0;
    void *workspace = nullptr;
    cudaStream_t stream = nullptr;
    CHECK(fastest_workspace_bytes(fastest, &shape, FASTEST_FP32, &bytes));
    CHECK(portable_workspace_bytes(portable, &same_shape, PORTABLE_FP32, &other_bytes));
    CHECK(cudaMalloc(&workspace, bytes > other_bytes ? bytes : other_bytes));
    CHECK(cudaStreamCreate(&stream));

    CHECK(fastest_launch(fastest, &shape, FASTEST_FP32, &tensors, workspace, bytes, stream));
    bool right = p.is_solved(fastest_variant(fastest, &shape, FASTEST_FP32));

    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    CHECK(portable_launch(portable, &same_shape, PORTABLE_FP32, &same_tensors, workspace, other_bytes, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    CHECK(cudaGraphLaunch(executable, stream));
    right &= p.is_solved(portable_variant(portable, &same_shape, PORTABLE_FP32));

    fastest_unload(fastest);
    portable_unload(portable);
    return !right;
}
