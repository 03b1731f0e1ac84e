// Four streams run scaled.h at once, each with its own factor; half of them replay a graph.
#include <algorithm>
#include <cstdio>
#include <thread>
#include <vector>

#include "scaled.h"

#define CHECK(call) ((call) ? (std::printf("%s failed\n", #call), std::exit(1)) : void())

constexpr int LANES = 4, ROUNDS = 50, N = 1000;
static scaled_handle *handle;

struct Lane {
    float *factor, *x, *y, value;
    cudaStream_t stream;
    cudaGraphExec_t executable = nullptr;
    int wrong = 0;

    explicit Lane(int index) : value(index + 2) {
        std::vector<float> ones(N, 1);
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        for (float **array : {&factor, &x, &y})
            CHECK(cudaMalloc(array, N * sizeof(float)));
        CHECK(cudaMemcpyAsync(factor, &value, sizeof value, cudaMemcpyDefault, stream));
        CHECK(cudaMemcpyAsync(x, ones.data(), N * sizeof(float), cudaMemcpyDefault, stream));
        CHECK(cudaStreamSynchronize(stream));
        if (index % 2) {
            cudaGraph_t graph;
            CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
            launch();
            CHECK(cudaStreamEndCapture(stream, &graph));
            CHECK(cudaGraphInstantiate(&executable, graph));
        }
    }

    void launch() {
        scaled_shape shape{N};
        scaled_tensors tensors{factor, x, y};
        CHECK(scaled_launch(handle, &shape, SCALED_FP32, &tensors, nullptr, 0, stream));
    }

    void queue(bool among_threads) {
        CHECK(cudaMemsetAsync(y, 0, N * sizeof(float), stream));
        if (!executable)
            launch();
        else if (among_threads)
            CHECK(scaled_replay(handle, executable, stream));
        else
            CHECK(cudaGraphLaunch(executable, stream));
    }

    void check() {
        std::vector<float> host(N);
        CHECK(cudaMemcpyAsync(host.data(), y, N * sizeof(float), cudaMemcpyDefault, stream));
        CHECK(cudaStreamSynchronize(stream));
        wrong += std::count(host.begin(), host.end(), value) != N;
    }
};

static void report(const char *title, std::vector<Lane> &lanes) {
    std::printf("%s, wrong: launched %d %d, replayed %d %d\n", title, lanes[0].wrong, lanes[2].wrong, lanes[1].wrong,
                lanes[3].wrong);
    for (Lane &lane : lanes)
        lane.wrong = 0;
}

int main() {
    CHECK(cudaFree(nullptr));
    CHECK(scaled_load(&handle));
    std::vector<Lane> lanes;
    for (int i = 0; i < LANES; i++)
        lanes.emplace_back(i);

    for (int round = 0; round < ROUNDS; round++) {
        for (Lane &lane : lanes)
            lane.queue(false);
        for (Lane &lane : lanes)
            lane.check();
    }
    report("one thread", lanes);

    std::vector<std::thread> threads;
    for (Lane &lane : lanes)
        threads.emplace_back([&lane] {
            CHECK(cudaFree(nullptr));
            for (int round = 0; round < ROUNDS; round++) {
                lane.queue(true);
                lane.check();
            }
        });
    for (std::thread &thread : threads)
        thread.join();
    report("a thread each", lanes);
    scaled_unload(handle);
}
