// Prints what root.h makes of 2, whose root in fp16 is 1.4140625, and of a subnormal number.
#include <cstdio>

#include "root.h"

#define CHECK(call) ((call) ? (std::printf("%s failed\n", #call), std::exit(1)) : void())

int main() {
    float host[64] = {2, 1e-40F}, *x = nullptr, *y = nullptr;
    root_handle *handle = nullptr;
    CHECK(root_load(&handle));
    CHECK(cudaMalloc(&x, sizeof host));
    CHECK(cudaMalloc(&y, sizeof host));
    CHECK(cudaMemcpy(x, host, sizeof host, cudaMemcpyDefault));
    root_shape shape{64};
    root_tensors tensors{x, y};
    CHECK(root_launch(handle, &shape, ROOT_FP32, &tensors, nullptr, 0, nullptr));
    CHECK(cudaMemcpy(host, y, sizeof host, cudaMemcpyDefault));
    std::printf("%.7f %g\n", host[0], host[1]);
    root_unload(handle);
}
