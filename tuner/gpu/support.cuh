/* What the GPU worker and its support kernels pass each other. Read both as C and as CUDA C++. */
#ifndef TUNEFORK_GPU_SUPPORT_CUH
#define TUNEFORK_GPU_SUPPORT_CUH

typedef unsigned long long SupportWord;

enum { SUPPORT_BLOCK = 256, SUPPORT_MAX_RANK = 8 };

/* `count` elements of an ElementType, at a device address. */
typedef struct {
    SupportWord address, count;
    int type;
} SupportArray;

/* A Twist of model/stress.h, for a tensor of this shape. */
typedef struct {
    int kind, rank;
    int summed_dimension, zero_rows;
    double magnitude, spread, lowest, highest;
    SupportWord shape[SUPPORT_MAX_RANK];
} SupportTwist;

/* A Distribution, with the seed of one draw from it. */
typedef struct {
    SupportArray file;
    double a, b, scale;
    SupportWord seed;
    int kind, ramped;
    int perturbed; /* changes even what no seed can: constants and files */
    int flipped;   /* zeros and ones change places */
    /* Moves each value up or down by at least this many units in the last place, and the other way if it is negative.
     */
    long long nudge_steps;
    SupportWord nudge_seed;
    SupportTwist twist;
} SupportDraw;

/* How the reference's kernels round: see tuner/graph/rounding.lua. All zero leaves them exact. */
typedef struct {
    double unit, least, largest;
} SupportPrecision;

typedef struct {
    SupportWord seed;
    SupportPrecision arithmetic, operands, stored;
} SupportRounding;

/* What an output is held to: see gpu/worker/verdict.c. */
typedef struct {
    SupportWord deviations; /* of a plain evaluation, a float for each element; 0 when they are not known */
    SupportWord row_length;
    double deviation_scale, typical_deviation; /* the second is relative */
    double bound, unit, least, lowest, largest, root_mean_square;
    double relative_allowance; /* the absolute one is part of `least` */
    int by_row, by_element, is_stress, any_not_finite;
    unsigned poison;
} SupportCriteria;

/* Where the inspecting kernels add up what they find. All zero means nothing; the extremes are kept in forms that
 * atomicMax can raise from zero. */
typedef struct {
    SupportWord checksum;
    SupportWord faulty_count, unwritten_count, infinite_count;
    SupportWord first_faulty_inverted;
    SupportWord faulty_row_count, first_faulty_row_inverted;
    SupportWord differing_count; /* from the first element */
    SupportWord largest_bits;    /* of a magnitude, as a double */
    double squares, magnitudes, deviation_squares;
    double drift, drift_squares; /* the errors times the expected values, and those of each row squared */
    double value, expected;      /* of one element */
} SupportFindings;

#endif
