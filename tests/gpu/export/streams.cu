// Threads launch scaled.h at once, each on its own stream and with its own factor; half of them replay a graph.
#include <cstdio>
#include <thread>
#include <vector>

#include "scaled.h"

#define CHECK(call) ((call) ? (std::printf("%s failed\n", #call), std::exit(1)) : void())

constexpr int THREADS = 4, ROUNDS = 50, N = 1000;

static void work(scaled_handle *handle, int index, int *wrong) {
    float *factor, *x, *y, value = index + 2;
    std::vector<float> host(N, 1);
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (float **array : {&factor, &x, &y})
        CHECK(cudaMalloc(array, N * sizeof(float)));
    CHECK(cudaMemcpyAsync(factor, &value, sizeof value, cudaMemcpyDefault, stream));
    CHECK(cudaMemcpyAsync(x, host.data(), N * sizeof(float), cudaMemcpyDefault, stream));
    scaled_shape shape{N};
    scaled_tensors tensors{factor, x, y};
    cudaGraph_t graph;
    cudaGraphExec_t executable = nullptr;
    if (index % 2) {
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        CHECK(scaled_launch(handle, &shape, SCALED_FP32, &tensors, nullptr, 0, stream));
        CHECK(cudaStreamEndCapture(stream, &graph));
        CHECK(cudaGraphInstantiate(&executable, graph));
    }
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(cudaMemsetAsync(y, 0, N * sizeof(float), stream));
        if (executable)
            CHECK(cudaGraphLaunch(executable, stream));
        else
            CHECK(scaled_launch(handle, &shape, SCALED_FP32, &tensors, nullptr, 0, stream));
        CHECK(cudaMemcpyAsync(host.data(), y, N * sizeof(float), cudaMemcpyDefault, stream));
        CHECK(cudaStreamSynchronize(stream));
        *wrong += host != std::vector<float>(N, value);
    }
}

int main() {
    scaled_handle *handle = nullptr;
    CHECK(cudaFree(nullptr));
    CHECK(scaled_load(&handle));
    int wrong[THREADS] = {};
    std::vector<std::thread> threads;
    for (int i = 0; i < THREADS; i++)
        threads.emplace_back(work, handle, i, &wrong[i]);
    for (std::thread &thread : threads)
        thread.join();
    scaled_unload(handle);
    std::printf("wrong: launched %d %d, replayed %d %d\n", wrong[0], wrong[2], wrong[1], wrong[3]);
}
