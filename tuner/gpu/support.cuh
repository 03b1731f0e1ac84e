/* What the GPU worker and its support kernels pass each other. Read both as C and as CUDA C++. */
#ifndef TUNEFORK_GPU_SUPPORT_CUH
#define TUNEFORK_GPU_SUPPORT_CUH

typedef unsigned long long SupportWord;

enum { SUPPORT_BLOCK = 256 };

/* `count` elements of an ElementType, at a device address. */
typedef struct {
    SupportWord address, count;
    int type;
} SupportArray;

/* A Distribution, with the seed of one draw from it. */
typedef struct {
    SupportArray file;
    double a, b, scale;
    SupportWord seed;
    int kind, ramped;
    int perturbed; /* changes even what no seed can: constants and files */
} SupportDraw;

/* Where the inspecting kernels add up what they find. All zero means nothing; the extremes are kept in forms that
 * atomicMax can raise from zero. */
typedef struct {
    SupportWord checksum;
    SupportWord faulty_count, unwritten_count;
    SupportWord first_faulty_inverted;
    SupportWord differing_count; /* from the first element */
    SupportWord largest_bits;    /* of a magnitude, as a double */
    double squares;
    double value, expected; /* of one element */
} SupportFindings;

#endif
