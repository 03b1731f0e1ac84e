/* Every shipped task is right, in every class, on primes, on size 1, and on aligned sizes that leave a partial tile. */
#include "gpu/shipped.h"

enum { SHAPE_COUNT = 3, CLASS_COUNT = 3 };

static void check_odd(const char *task, const char *primes, const char *ones, const char *tails) {
    check_shipped(task, test_format("--precision all --budget 8 --shape %s --shape %s --shape %s", primes, ones, tails),
                  (size_t)SHAPE_COUNT * CLASS_COUNT);
    check_shipped(task, test_format("--family auto --budget 1 --shape %s --shape %s --shape %s", primes, ones, tails),
                  SHAPE_COUNT);
}

DEFINE_TEST(batch_norm) {
    check_odd("batch_norm", "n=3,c=37,h=7,w=11", "n=1,c=1,h=1,w=1,relu=0", "n=5,c=12,h=10,w=26");
}

DEFINE_TEST(dilated_conv) {
    check_odd("dilated_conv", "n=3,channels=37,length=211,dilation=5", "n=1,channels=1,length=1,dilation=1",
              "n=2,channels=72,length=328,dilation=132");
}

DEFINE_TEST(gemm_gelu) {
    check_odd("gemm_gelu", "m=1000,k=333,n=77", "m=1,k=1,n=1", "m=131,k=328,n=264");
}

DEFINE_TEST(gibbs) {
    check_odd("gibbs", "chains=1009,dim=37", "chains=1,dim=1", "chains=131,dim=128");
}

DEFINE_TEST(linear_gelu) {
    check_odd("linear_gelu", "m=251,k=331,n=79", "m=1,k=1,n=1", "m=131,k=328,n=264");
}

/* The designs that act only from a block's second tile on, or that a short search would not reach. */
DEFINE_TEST(packing_ahead) {
    const char *options = "--precision fp16 --set pack_ahead=6,12 --budget 12 --shape m=4099,k=520,n=2309";
    check_shipped("linear_gelu", options, 1);
    check_shipped("gemm_gelu", options, 1);
}

DEFINE_TEST(splitting_inline) {
    check_shipped("linear_gelu", "--set operands=inline_split_tf32 --budget 12 --shape m=131,k=332,n=79", 1);
}

DEFINE_TEST(staged_stores) {
    check_shipped(
        "dilated_conv",
        "--precision tf32,fp16 --set staged=true --budget 12 --shape n=5,channels=200,length=7004,dilation=132 "
        "--shape n=3,channels=320,length=8204,dilation=7",
        4);
}

DEFINE_TEST(more_images_than_a_grids_side) {
    check_shipped("batch_norm", "--budget 2 --shape n=70000,c=8,h=4,w=4", 1);
}

DEFINE_TEST(prefetching) {
    check_shipped("gibbs", "--set prefetch_mib=4 --budget 8 --shape chains=100003,dim=36", 1);
}

RUN_TESTS(TEST(packing_ahead), TEST(splitting_inline), TEST(staged_stores), TEST(prefetching),
          TEST(more_images_than_a_grids_side), TEST(batch_norm), TEST(dilated_conv), TEST(gemm_gelu), TEST(gibbs),
          TEST(linear_gelu))
