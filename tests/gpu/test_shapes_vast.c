/* Every shipped task is right at ten times its large shape, and batch_norm where 32-bit indices overflow.
 * This needs a GPU with 80 GB. */
#include "gpu/shipped.h"

/* Each family's default, in the class that admits them all. */
static void check_vast(const char *task, const char *shape) {
    check_shipped(task, test_format("--precision tf32 --budget 4 --shape %s", shape), 1);
}

DEFINE_TEST(batch_norm) {
    check_vast("batch_norm", "n=640,c=64,h=112,w=112");
}

DEFINE_TEST(batch_norm_beyond_two_to_the_31) {
    check_vast("batch_norm", "n=2700,c=64,h=112,w=112");
}

DEFINE_TEST(dilated_conv) {
    check_vast("dilated_conv", "n=320,channels=256,length=4096,dilation=128");
}

DEFINE_TEST(gemm_gelu) {
    check_vast("gemm_gelu", "m=20480,k=8192,n=8192");
}

DEFINE_TEST(gibbs) {
    check_vast("gibbs", "chains=10485760,dim=32");
}

DEFINE_TEST(linear_gelu) {
    check_vast("linear_gelu", "m=40960,k=4096,n=4096");
}

RUN_TESTS(TEST(batch_norm), TEST(batch_norm_beyond_two_to_the_31), TEST(dilated_conv), TEST(gemm_gelu), TEST(gibbs),
          TEST(linear_gelu))
