/* LeNet-5's families are right on one image, on primes, and on full tiles followed by a partial one. */
#include "gpu/shipped.h"

enum { CLASS_COUNT = 2 };

/* More classes than one pass of the last layer computes, and than are fetched early. */
DEFINE_TEST(per_image) {
    check_shipped("lenet5",
                  "--family per_image --strategy exhaustive --shape batch=1,classes=3 --shape batch=7,classes=139", 2);
}

DEFINE_TEST(fused) {
    check_shipped("lenet5",
                  "--family mma --family simt --precision fp32,tf32 --budget 6 --shape batch=1,classes=31 "
                  "--shape batch=2213,classes=139",
                  (size_t)2 * CLASS_COUNT);
}

DEFINE_TEST(staged) {
    check_shipped("lenet5", "--family staged --precision fp32,tf32 --budget 16 --shape batch=2213,classes=139",
                  CLASS_COUNT);
}

RUN_TESTS(TEST(per_image), TEST(fused), TEST(staged))
