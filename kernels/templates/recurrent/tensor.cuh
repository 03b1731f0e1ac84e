// Recurrent layers on tensor cores in tf32, for sm_90a. A cluster takes up to 8 sequences of one layer, and each of its
// blocks 32 hidden units, whose weights stay in registers. After each step, every block gets every unit.
//
// In a STACK, each layer's input is the hidden units of the one before it, and all run at once, each a chunk of steps
// behind. Chunks pass through `relay`, and a block multiplies them by its input weights, which stay in shared memory.
//
//   SEQUENCES      of a cluster
//   CHUNK          steps that pass between layers together
//   REAL_UNITS     of the UNITS; the others fill the last block, and stay zero
//   SHARED_BYTES   the dynamic shared memory of the launch
#pragma once

#include "common/dependent_launch.cuh"
#include "common/fence.cuh"
#include "common/global_counter.cuh"
#include "common/mma.cuh"
#include "common/opaque.cuh"
#include "common/tma.cuh"
#include "common/warp.cuh"
#include "common/wgmma.cuh"
#include "templates/recurrent/cell.cuh"

constexpr int WARPS = 8, WORKERS = WARPS * WARP_SIZE, SHARE = 4 * WARPS, PARTS = UNITS / SHARE;
constexpr int COLUMNS = 8, QUADS = UNITS / 4;
static_assert(UNITS % SHARE == 0 && SEQUENCES <= COLUMNS);

// Operands of wgmma without a swizzle: all rows of four k, and then of the next four.
struct Chunk {
    float4 at[QUADS][CHUNK][COLUMNS];
};

struct Storage {
#if STACK
    float4 input_weights[QUADS][WARPS * 16];
    Chunk inputs;
    float4 given[CHUNK][WORKERS]; // what they add to each thread's gates
#endif
    float4 states[2][QUADS][COLUMNS + 2]; // one half is read while the next step's is written
    float4 biases[2][SHARE];              // of the hidden units' sums, and of the input's
    Mbarrier filled[2], has_inputs, used_inputs;
    float ticket[4];
};
static_assert(sizeof(Storage) == SHARED_BYTES);

struct Job {
    int layer, first_sequence, steps, batch;
    Chunk *relay; // the layer's, for these sequences
};

// A warp has four units. Of its 16 rows, 2 u + g % 2 + 8 (g / 2) is gate g of unit u.
struct Worker {
    Storage &storage;
    const fused::Functors &region;
    const Job &job;
    const u32 warp, lane;

    __device__ __forceinline__ int own_unit() const {
        return 4 * warp + lane / 8;
    }

    __device__ __forceinline__ int unit() const {
        return cluster_rank() * SHARE + own_unit();
    }

    __device__ __forceinline__ bool is_real() const {
        return REAL_UNITS == UNITS || unit() < REAL_UNITS;
    }

    __device__ __forceinline__ bool is_odd() const {
        return lane & 4;
    }

    // Of the cluster's sequences, the one whose cell this thread has.
    __device__ __forceinline__ int slot() const {
        return lane % 4 * 2 + is_odd();
    }

    __device__ __forceinline__ int sequence(int slot) const {
        return min(job.first_sequence + min(slot, SEQUENCES - 1), job.batch - 1);
    }

    // Turns two gates of two sequences, as the tensor cores leave them, into four gates of one.
    __device__ __forceinline__ void gather_gates(const float *sums, const float4 bias, float (&gates)[4]) const {
        const float biases[] = {bias.x, bias.y, bias.z, bias.w};
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            const float received = __shfl_xor_sync(ALL_LANES, is_odd() ? sums[i] : sums[i + 1], 4);
            gates[i] = (is_odd() ? received : sums[i]) + biases[i];
            gates[i + 1] = (is_odd() ? sums[i + 1] : received) + biases[i + 1];
        }
    }

    // Of the thread's two rows, four k from 4 (lane % 4) on in every 16. A cell's missing gates are 0.
    template <typename Load>
    __device__ __forceinline__ void load_rows(float (&rows)[2][QUADS / 4][4], Load load) const {
#pragma unroll
        for (int i = 0; i < QUADS / 2; ++i)
            load(min(i % 2 * 2 + is_odd(), GATES - 1), i / 2 * 16 + lane % 4 * 4, rows[i % 2][i / 2]);
#pragma unroll
        for (int i = 0; i < QUADS / 2; ++i)
#pragma unroll
            for (float &value : rows[i % 2][i / 2])
                value = i % 2 * 2 + is_odd() < GATES ? round_tf32(value) : 0.0f;
    }

    __device__ __forceinline__ void load_weights(u32 (&weights)[UNITS / 8][4]) const;

#if STACK
    __device__ __forceinline__ void project() const {
        constexpr int A_BYTES = sizeof(storage.input_weights[0]), B_BYTES = sizeof(storage.inputs.at[0]);
        const u64 a = wgmma_descriptor<16>(&storage.input_weights[0][warp / 4 * 64], 128, A_BYTES);
        const u64 b = wgmma_descriptor<16>(&storage.inputs, 128, B_BYTES);
        float sums[4 * CHUNK] = {};
        wgmma_pin(sums);
        wgmma_fence();
        // Unrolled whole, its descriptors would be kept in registers throughout.
#pragma unroll 4
        for (int quad = 0; quad < QUADS; quad += 2)
            wgmma<Operand::tf32>(sums, a + wgmma_offset(quad * A_BYTES), b + wgmma_offset(quad * B_BYTES));
        wgmma_commit();
        wgmma_wait<0>();
        wgmma_pin(sums);
#pragma unroll
        for (int step = 0; step < CHUNK; ++step) {
            float gates[4];
            gather_gates(&sums[4 * step], storage.biases[1][own_unit()], gates);
            storage.given[step][threadIdx.x] = {gates[0], gates[1], gates[2], gates[3]};
        }
    }
#endif

    __device__ __forceinline__ void load_gates(int step, float (&gates)[4][1]) const {
#pragma unroll
        for (int gate = 0; gate < GATES; ++gate)
            load_given(region, STACK ? 0 : job.layer, min(step, job.steps - 1), sequence(slot()), gate, unit(),
                       gates[gate]);
    }

    // What the input adds to the gates. Where it is loaded, that happens a step ahead, into `coming`.
    __device__ __forceinline__ float4 given_at(u32 step, float (&coming)[4][1]) const {
#if STACK
        if (step % CHUNK == 0) {
            storage.has_inputs.wait(step / CHUNK % 2);
            if (job.layer > 0)
                project();
            storage.used_inputs.arrive();
        }
        if (job.layer > 0)
            return storage.given[step % CHUNK][threadIdx.x];
#endif
        const float4 given{coming[0][0], coming[1][0], coming[2][0], coming[3][0]};
        load_gates(step + 1, coming);
        return given;
    }

    // The weights are not in the order of k that mma.sync has in mind, but the states are permuted alike.
    __device__ __forceinline__ void multiply(const u32 (&weights)[UNITS / 8][4], u32 address, float (&total)[4]) const {
        constexpr int CHAINS = 4;
        float sums[CHAINS][4] = {};
        const float4 *row = static_cast<const float4 *>(__cvta_shared_to_generic(address));
#pragma unroll
        for (int i = 0; i < QUADS / 4; ++i) {
            const float4 quad = lane / 4 < SEQUENCES ? row[4 * i * (COLUMNS + 2)] : float4{};
            mma_sync<Operand::tf32>(sums[2 * i % CHAINS], weights[2 * i],
                                    {__float_as_uint(quad.x), __float_as_uint(quad.y)});
            mma_sync<Operand::tf32>(sums[2 * i % CHAINS + 1], weights[2 * i + 1],
                                    {__float_as_uint(quad.z), __float_as_uint(quad.w)});
        }
#pragma unroll
        for (int i = 0; i < 4; ++i)
            total[i] = (sums[0][i] + sums[1][i]) + (sums[2][i] + sums[3][i]);
    }

    // Gives the warp's four units to every block, and to the next layer.
    __device__ __forceinline__ void send(u32 step, float hidden) const {
        const float rounded = is_real() ? round_tf32(hidden) : 0.0f;
        const auto of_unit = [&](int unit) { return __shfl_sync(ALL_LANES, rounded, 8 * unit + lane % 8); };
        const float4 quad{of_unit(0), of_unit(1), of_unit(2), of_unit(3)};
        const int place = cluster_rank() * WARPS + warp, half = step % 2;
#pragma unroll
        for (int first = 0; first < PARTS; first += 4) {
            const int rank = first + lane / 8;
            if (slot() < SEQUENCES && rank < PARTS)
                cluster_store_async(cluster_address(&storage.states[1 - half][place][slot()], rank), quad,
                                    cluster_address(&storage.filled[half], rank));
        }
        if (STACK && job.layer + 1 < LAYERS && lane < 8)
            job.relay[step / CHUNK].at[place][step % CHUNK][slot()] = quad;
    }

    __device__ __forceinline__ void store(int step, const float (&hidden)[1], const float (&memory)[1]) const {
        if (slot() >= SEQUENCES || job.first_sequence + slot() >= job.batch || !is_real())
            return;
        region.store(job.layer, step, job.first_sequence + slot(), 0, unit(), hidden);
        if (KIND == Cell::lstm)
            region.store(job.layer, step, job.first_sequence + slot(), 1, unit(), memory);
    }

    __device__ __forceinline__ void wait_for_states(u32 step) const {
        storage.filled[step % 2].wait(step / 2 % 2);
    }

    __device__ __forceinline__ void run() const {
        u32 weights[UNITS / 8][4];
        float hidden[1], memory[1] = {}, coming[4][1] = {};
        load_weights(weights);
        load_start(region, job.layer, sequence(slot()), 0, unit(), hidden);
        if (KIND == Cell::lstm)
            load_start(region, job.layer, sequence(slot()), 1, unit(), memory);
        store(0, hidden, memory);
        if (!STACK || job.layer == 0)
            load_gates(0, coming);
#pragma unroll 1
        for (u32 step = 0; step < job.steps; ++step) {
            const float4 given = given_at(step, coming), bias = storage.biases[0][own_unit()];
            float sums[4], own[4];
            if (warp == 0 && lane == 0)
                storage.filled[step % 2].arrive_expecting(SEQUENCES * UNITS * sizeof(float));
            u32 own_states = shared_address(&storage.states[step % 2][lane % 4][lane / 4]);
            make_opaque(own_states); // computed before the wait
            if (step > 0)
                wait_for_states(step - 1);
            multiply(weights, own_states, sums);
            gather_gates(sums, bias, own);
            advance({given.x, given.y, given.z, given.w}, own, hidden[0], memory[0]);
            send(step, hidden[0]);
            store(step + 1, hidden, memory);
        }
        wait_for_states(job.steps - 1);
#if STACK
        storage.has_inputs.wait(ceil_div(job.steps, CHUNK) % 2);
        storage.used_inputs.arrive();
#endif
    }
};

#if STACK
BY_LAYER(input_weight)
BY_LAYER(input_bias)

// One thread passes chunks between layers. Once the workers have used a chunk's inputs, they have stored all before it.
__device__ __forceinline__ void relay_chunks(Storage &storage, const Job &job, const Chunk *below, const u32 *arrived,
                                             u32 *sent) {
    const int chunks = ceil_div(job.steps, CHUNK);
#pragma unroll 1
    for (int chunk = 0; chunk <= chunks; ++chunk) {
        if (job.layer > 0 && chunk < chunks) {
            while (load_acquire(arrived + chunk) < PARTS)
                __nanosleep(100);
            fence_async_global();
            storage.has_inputs.arrive_expecting(sizeof(Chunk));
            bulk_load(&storage.inputs, below + chunk, sizeof(Chunk), storage.has_inputs);
        } else {
            storage.has_inputs.arrive();
        }
        storage.used_inputs.wait(chunk % 2);
        if (chunk > 0) {
            fence_async_global();
            increment_release(sent + chunk - 1);
        }
    }
}
#endif

// Also fills the block's shared memory.
__device__ __forceinline__ void Worker::load_weights(u32 (&weights)[UNITS / 8][4]) const {
    float biases[2][4][1] = {};
#pragma unroll
    for (int gate = 0; gate < GATES; ++gate) {
        load_bias(region, job.layer, gate, unit(), biases[0][gate]);
#if STACK
        load_input_bias(region, job.layer, gate, unit(), biases[1][gate]);
#endif
    }
#pragma unroll
    for (int i = 0; i < 2 && lane % 8 == 0; ++i)
        storage.biases[i][own_unit()] = {biases[i][0][0], biases[i][1][0], biases[i][2][0], biases[i][3][0]};
#pragma unroll 1
    for (int i = threadIdx.x; i < SEQUENCES * UNITS; i += WORKERS) {
        float value[1];
        load_start(region, job.layer, sequence(i / UNITS), 0, i % UNITS, value);
        reinterpret_cast<float *>(&storage.states[0][i % UNITS / 4][i / UNITS])[i % 4] = round_tf32(value[0]);
    }
    float rows[2][QUADS / 4][4];
#if STACK
    load_rows(rows, [&](int gate, int k, float(&to)[4]) { load_input_weight(region, job.layer, gate, unit(), k, to); });
#pragma unroll
    for (int i = 0; i < QUADS / 2; ++i) {
        const float(&quad)[4] = rows[i % 2][i / 2];
        storage.input_weights[i / 2 * 4 + lane % 4][16 * warp + i % 2 * 8 + lane / 4] = {quad[0], quad[1], quad[2],
                                                                                         quad[3]};
    }
    fence_async_proxy();
#endif
    load_rows(rows, [&](int gate, int k, float(&to)[4]) { load_weight(region, job.layer, gate, unit(), k, to); });
#pragma unroll
    for (int i = 0; i < UNITS / 2; ++i)
        weights[i / 4][i % 4] = __float_as_uint(rows[i % 2][i / 8][i / 2 % 4]);
    named_barrier_sync(1, WORKERS);
}

// `counters` are zero: the clusters that have started, and then for each chunk of the relay, the blocks that stored it.
extern "C" __global__ void __launch_bounds__(WORKERS + (STACK ? WARPGROUP_SIZE : 0), 1)
    recurrent_tensor(int steps, int batch, Chunk *relay, u32 *counters, FUSED_PARAMETERS) {
    extern __shared__ __align__(128) u8 shared[];
    Storage &storage = *reinterpret_cast<Storage *>(shared);
    const fused::Functors region{FUSED_ARGUMENTS};
    const int warp = warp_index(), groups = ceil_div(batch, SEQUENCES), chunks = ceil_div(steps, CHUNK);
    if (threadIdx.x == 0) {
        storage.filled[0].init(1);
        storage.filled[1].init(1);
        storage.has_inputs.init(1);
        storage.used_inputs.init(WORKERS);
        mbarrier_publish();
    }
    start_next_launch();
    cluster_sync();
    wait_for_previous_launch();
    int index = blockIdx.x / PARTS;
    // Clusters take layers in the order in which they start, so none waits for one that has no room.
    if constexpr (STACK) {
        if (threadIdx.x == 0 && cluster_rank() == 0) {
            const float ticket = __uint_as_float(atomicAdd(counters, 1));
            for (int rank = 0; rank < PARTS; ++rank)
                cluster_store(cluster_address(storage.ticket, rank), ticket);
        }
        __syncwarp();
        cluster_sync();
        index = __shfl_sync(ALL_LANES, __float_as_uint(storage.ticket[0]), 0);
    }
    const i64 own = i64{index} * chunks, below = own - i64{groups} * chunks;
    const Job job{index / groups, index % groups * SEQUENCES, steps, batch, relay + own};

    if (warp < WARPS) {
        if constexpr (STACK)
            warpgroup_grow_registers<240>();
        Worker{storage, region, job, static_cast<u32>(warp), threadIdx.x % WARP_SIZE}.run();
    } else {
#if STACK
        warpgroup_shrink_registers<24>();
        if (warp == WARPS && elect_one())
            relay_chunks(storage, job, relay + below, counters + 1 + below, counters + 1 + own);
#endif
    }
}
