// One Gibbs sweep of many chains of a Gaussian with mean `mu` and symmetric precision matrix P, the state in registers.
//
// With c = x - mu, coordinate i becomes (z_i sqrt(P_ii) - sum over j != i of P_ij c_j) / P_ii, where c_j is new for
// j < i and old for j > i. Coordinates go in quads of four, dealt in turn to the LANES lanes of a chain; the quads of
// one round form a slot. A first pass subtracts the old quads from all sums before them. A second finishes the quads in
// order and subtracts each from all sums after it. Both passes read P by rows in place of columns.
//
// DIM          coordinates of a chain; padded to whole slots with coordinates that are independent and stay zero
// LANES        lanes that share a chain            CHAINS   chains that share a thread, and so its reads of P
// VECTOR       4 if that divides DIM, or 1         UNROLL   of the loops over a slot's quads
// MATRIX       where P is read from; outside shared memory, DIM must need no padding
// STAGED       a warp moves its chains through shared memory, which coalesces accesses however few lanes a chain has
// PREFETCH     a block asks into L2 the chains of the block this many after it, so that memory stays busy while blocks
//              compute; 0 for none. Needs sm_90 and a VECTOR of 4
#include "common/cp_async.cuh"
#if PREFETCH
#include "common/tma_prefetch.cuh"
#endif

enum class Memory { shared, constant, global };

constexpr Memory MATRIX_IN = Memory::MATRIX;
constexpr int PADDED_DIM = round_up(DIM, 4 * LANES);
constexpr int QUADS = PADDED_DIM / 4;
constexpr int SLOTS = QUADS / LANES;
constexpr int GROUPS = WARP_SIZE / LANES;
constexpr int WARP_CHAINS = GROUPS * CHAINS;
constexpr int UNROLLED_QUADS = UNROLL;
// Copies of single floats are many, and slow to compile when unrolled.
constexpr int UNROLLED_COPIES = VECTOR == 4 ? 16 : 2;
// Neighbouring lanes take the same quad of two chains: a 16-byte read that they share takes half the time.
constexpr int LANE_STEP = GROUPS > 1 ? 2 : 1;
// An odd number of quads between staged rows keeps a column of quads in different banks.
constexpr int ROW_QUADS = QUADS | 1;

// The script's `shared_bytes` follows this layout.
constexpr int MATRIX_QUADS = MATRIX_IN == Memory::shared ? PADDED_DIM * QUADS : 0;
constexpr int TILE_QUADS = STAGED ? WARP_CHAINS * ROW_QUADS : 0;
static_assert(SHARED_BYTES == 16 * (QUADS + MATRIX_QUADS + BLOCK / WARP_SIZE * 2 * TILE_QUADS));
static_assert(GROUPS * LANES == WARP_SIZE && BLOCK % WARP_SIZE == 0 && DIM % VECTOR == 0);
static_assert(MATRIX_IN == Memory::shared || DIM == PADDED_DIM);

struct alignas(16) Quad {
    float at[4];
};

__constant__ Quad constant_precision[MATRIX_IN == Memory::constant ? PADDED_DIM * QUADS : 1];

// Quad `quad` of a row of DIM floats, or zeros where the row is not `valid` or has ended.
__device__ __forceinline__ Quad load_quad(const float *row, int quad, bool valid) {
    Quad values = {};
    if (VECTOR == 4 && valid && 4 * quad < DIM)
        values = reinterpret_cast<const Quad *>(row)[quad];
#pragma unroll
    for (int i = 0; i < 4; ++i)
        if (VECTOR == 1 && valid && 4 * quad + i < DIM)
            values.at[i] = row[4 * quad + i];
    return values;
}

__device__ __forceinline__ void store_quad(float *row, int quad, bool valid, Quad values) {
    if (VECTOR == 4 && valid && 4 * quad < DIM)
        reinterpret_cast<Quad *>(row)[quad] = values;
#pragma unroll
    for (int i = 0; i < 4; ++i)
        if (VECTOR == 1 && valid && 4 * quad + i < DIM)
            row[4 * quad + i] = values.at[i];
}

// THREADS threads start to copy `rows` rows of DIM floats to a tile of ROWS rows, whose rest becomes zero.
template <int ROWS, int PITCH_QUADS, int THREADS>
__device__ __forceinline__ void stage_rows(Quad *tile, const float *from, int rows, int thread) {
    constexpr u32 ROW_PIECES = PADDED_DIM / VECTOR, PIECES = ROWS * ROW_PIECES;
#pragma unroll UNROLLED_COPIES
    for (u32 first = 0; first < PIECES; first += THREADS) {
        const u32 piece = first + thread;
        const int row = piece / ROW_PIECES, column = piece % ROW_PIECES * VECTOR;
        const bool valid = row < rows && column < DIM;
        if (PIECES % THREADS == 0 || piece < PIECES)
            cp_async<4 * VECTOR>(reinterpret_cast<float *>(tile + row * PITCH_QUADS) + column,
                                 from + (valid ? row * DIM + column : 0), valid);
    }
}

// A thread's part of CHAINS chains.
struct Sweep {
    const Quad *matrix;
    int member;     // which of a chain's lanes this is
    int first_lane; // the chain's member 0
    Quad sums[SLOTS][CHAINS];

    __device__ __forceinline__ int quad_of(int slot) const {
        return slot * LANES + member;
    }

    __device__ __forceinline__ Quad entries(int row, int quad) const {
        return MATRIX_IN == Memory::constant ? constant_precision[row * QUADS + quad] : matrix[row * QUADS + quad];
    }

    // P among this lane's own four coordinates, with ones on the diagonal of the padding.
    __device__ __forceinline__ void load_corner(Quad (&corner)[4], int slot) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int row = 4 * quad_of(slot) + i;
            corner[i] = entries(row, quad_of(slot));
            if (DIM != PADDED_DIM && row >= DIM)
                corner[i].at[i] = 1;
        }
    }

    // Hands `owner`'s quad of `slot` to the chain's lanes, which subtract its terms from the sums LATER than it, or
    // from those earlier.
    template <bool LATER> __device__ __forceinline__ void subtract(const Quad (&own)[CHAINS], int slot, int owner) {
        // A mask: the compiler turns a condition here into divergent branches, and a factor of 0 would let NaN through.
        const int in_reach = (LATER ? owner - member : member - owner) >> 31;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
            float values[CHAINS];
#pragma unroll
            for (int chain = 0; chain < CHAINS; ++chain)
                values[chain] = LANES == 1 ? own[chain].at[j]
                                           : __shfl_sync(ALL_LANES, own[chain].at[j], first_lane + owner * LANE_STEP);
#pragma unroll
            for (int target = 0; target < SLOTS; ++target) {
                if (LATER ? target < slot : target > slot)
                    continue;
                if (target == slot && owner == (LATER ? LANES - 1 : 0))
                    continue;
                const Quad weights = entries(4 * (slot * LANES + owner) + j, quad_of(target));
#pragma unroll
                for (int chain = 0; chain < CHAINS; ++chain) {
                    const float value =
                        __int_as_float(__float_as_int(values[chain]) & (target == slot ? in_reach : -1));
#pragma unroll
                    for (int i = 0; i < 4; ++i)
                        sums[target][chain].at[i] = fmaf(-weights.at[i], value, sums[target][chain].at[i]);
                }
            }
        }
    }

    // The first pass, for slots in rising order. `centred` is the old x - mu.
    __device__ __forceinline__ void begin_slot(int slot, const Quad (&centred)[CHAINS], const Quad (&noise)[CHAINS]) {
        Quad corner[4];
        load_corner(corner, slot);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float root = corner[i].at[i] * rsqrtf(corner[i].at[i]);
#pragma unroll
            for (int chain = 0; chain < CHAINS; ++chain) {
                // The old value has no weight, but PyTorch's product makes NaN of it unless it is finite.
                float sum = fmaf(0.0f, centred[chain].at[i], noise[chain].at[i] * root);
#pragma unroll
                for (int j = i + 1; j < 4; ++j)
                    sum = fmaf(-corner[j].at[i], centred[chain].at[j], sum);
                sums[slot][chain].at[i] = sum;
            }
        }
#pragma unroll UNROLLED_QUADS
        for (int owner = slot == 0; owner < LANES; ++owner)
            subtract<false>(centred, slot, owner);
    }

    // The second pass, for slots in rising order; gives the new x - mu. Every lane solves at every step. Its answer is
    // right from its own turn on, after which its sums no longer change.
    __device__ __forceinline__ void finish_slot(int slot, Quad (&centred)[CHAINS]) {
        Quad corner[4];
        load_corner(corner, slot);
        float inverse[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
            inverse[i] = __fdividef(1, corner[i].at[i]);
#pragma unroll UNROLLED_QUADS
        for (int owner = 0; owner < LANES; ++owner) {
#pragma unroll
            for (int chain = 0; chain < CHAINS; ++chain)
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    float sum = sums[slot][chain].at[i];
#pragma unroll
                    for (int j = 0; j < i; ++j)
                        sum = fmaf(-corner[j].at[i], centred[chain].at[j], sum);
                    centred[chain].at[i] = sum * inverse[i];
                }
            if (slot < SLOTS - 1 || owner < LANES - 1)
                subtract<true>(centred, slot, owner);
        }
    }
};

__device__ __forceinline__ Quad add_scaled(Quad values, float factor, Quad others) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
        values.at[i] = fmaf(factor, others.at[i], values.at[i]);
    return values;
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    unrolled(const float *x, const float *noise, const float *__restrict__ precision, const float *mu, float *y,
             i64 chains) {
    extern __shared__ Quad shared[];
    const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
    Quad *const mean = shared, *const matrix = mean + QUADS;
    Quad *const x_tile = matrix + MATRIX_QUADS + warp * 2 * TILE_QUADS, *const noise_tile = x_tile + TILE_QUADS;

    // A warp past the last chain reads nothing, but takes part in the barrier.
    const i64 first_chain = (i64{blockIdx.x} * (BLOCK / WARP_SIZE) + warp) * WARP_CHAINS;
    const int rows = min(chains - first_chain, i64{WARP_CHAINS});
    const i64 start = rows > 0 ? first_chain * DIM : 0;
    const int member = lane / LANE_STEP % LANES;
    const int group = lane / (LANE_STEP * LANES) * LANE_STEP + lane % LANE_STEP;
    const auto row_of = [=](int chain) { return chain * GROUPS + group; };
    Sweep sweep{MATRIX_IN == Memory::shared ? matrix : reinterpret_cast<const Quad *>(precision), member,
                lane - member * LANE_STEP};

    // Everything is requested before anything is used, so the block waits for memory once.
    Quad states[SLOTS][CHAINS], draws[SLOTS][CHAINS];
    if constexpr (STAGED) {
        stage_rows<WARP_CHAINS, ROW_QUADS, WARP_SIZE>(x_tile, x + start, rows, lane);
        stage_rows<WARP_CHAINS, ROW_QUADS, WARP_SIZE>(noise_tile, noise + start, rows, lane);
    } else {
#pragma unroll
        for (int chain = 0; chain < CHAINS; ++chain)
#pragma unroll
            for (int slot = 0; slot < SLOTS; ++slot) {
                const int row = row_of(chain);
                states[slot][chain] = load_quad(x + start + row * DIM, sweep.quad_of(slot), row < rows);
                draws[slot][chain] = load_quad(noise + start + row * DIM, sweep.quad_of(slot), row < rows);
            }
    }
    if constexpr (MATRIX_IN == Memory::shared)
        stage_rows<PADDED_DIM, QUADS, BLOCK>(matrix, precision, DIM, threadIdx.x);
    stage_rows<1, QUADS, BLOCK>(mean, mu, 1, threadIdx.x);
    cp_async_commit();
    __syncwarp(); // keeps the compiler from moving the loads below the wait, as long as they are not __restrict__
    cp_async_wait<0>();
    __syncthreads();

#if PREFETCH
    constexpr int BLOCK_CHAINS = BLOCK / WARP_SIZE * WARP_CHAINS;
    const i64 later_chain = (i64{blockIdx.x} + PREFETCH) * BLOCK_CHAINS;
    if (threadIdx.x == 0 && later_chain < chains) {
        const u32 bytes = min(chains - later_chain, i64{BLOCK_CHAINS}) * DIM * sizeof(float);
        bulk_prefetch(x + later_chain * DIM, bytes);
        bulk_prefetch(noise + later_chain * DIM, bytes);
    }
#endif

#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
        const int quad = sweep.quad_of(slot);
#pragma unroll
        for (int chain = 0; chain < CHAINS; ++chain) {
            if constexpr (STAGED) {
                states[slot][chain] = x_tile[row_of(chain) * ROW_QUADS + quad];
                draws[slot][chain] = noise_tile[row_of(chain) * ROW_QUADS + quad];
            }
            states[slot][chain] = add_scaled(states[slot][chain], -1, mean[quad]);
        }
        sweep.begin_slot(slot, states[slot], draws[slot]);
    }

#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
        const int quad = sweep.quad_of(slot);
        sweep.finish_slot(slot, states[slot]);
#pragma unroll
        for (int chain = 0; chain < CHAINS; ++chain) {
            const int row = row_of(chain);
            const Quad result = add_scaled(states[slot][chain], 1, mean[quad]);
            if constexpr (STAGED)
                x_tile[row * ROW_QUADS + quad] = result;
            else
                store_quad(y + start + row * DIM, quad, row < rows, result);
        }
    }

    if constexpr (STAGED) {
        __syncwarp();
#pragma unroll UNROLLED_COPIES
        for (u32 first = 0; first < WARP_CHAINS * QUADS; first += WARP_SIZE) {
            const int row = (first + lane) / QUADS, quad = (first + lane) % QUADS;
            store_quad(y + start + row * DIM, quad, row < rows, x_tile[row * ROW_QUADS + quad]);
        }
    }
}
