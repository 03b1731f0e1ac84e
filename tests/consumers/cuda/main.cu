// Runs two exports of gemm_gelu from one CUDA program, the second through a graph, and checks both.
#include <cmath>
#include <cstdio>
#include <vector>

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

struct Array {
    std::vector<float> host;
    void *device = nullptr;

    explicit Array(size_t count) : host(count) {
        for (float &value : host)
            value = 2.0F * std::rand() / RAND_MAX - 1;
        CHECK(cudaMalloc(&device, count * sizeof(float)));
        CHECK(cudaMemcpy(device, host.data(), count * sizeof(float), cudaMemcpyDefault));
    }

    double operator[](size_t i) const {
        return host[i];
    }
};

struct Problem {
    Array x{M * K}, weight{N * K}, bias{N}, subtract{N}, y{M * K};

    // Also spoils y, so that the next launch must write it again.
    bool is_solved(const char *variant) {
        CHECK(cudaMemcpy(y.host.data(), y.device, M * K * sizeof(float), cudaMemcpyDefault));
        CHECK(cudaMemset(y.device, 0xff, M * K * sizeof(float)));
        double difference = 0, norm = 0;
        for (int row = 0; row < M; row++) {
            double mean = 0;
            for (int j = 0; j < N; j++) {
                mean += (bias[j] - subtract[j]) / N;
                for (int k = 0; k < K; k++)
                    mean += x[row * K + k] * weight[j * K + k] / N;
            }
            for (int i = row * K; i < (row + 1) * K; i++) {
                double wanted = x[i] + mean * (1 + std::erf(mean / std::sqrt(2.0))) / 2;
                difference += (y[i] - wanted) * (y[i] - wanted);
                norm += wanted * wanted;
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
    fastest_tensors tensors{p.bias.device, p.subtract.device, p.weight.device, p.x.device, p.y.device};
    portable_shape same_shape{K, M, N};
    portable_tensors same_tensors{p.bias.device, p.subtract.device, p.weight.device, p.x.device, p.y.device};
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
