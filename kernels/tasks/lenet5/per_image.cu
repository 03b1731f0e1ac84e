// The whole network for one image, by a cluster of RANKS blocks of THREADS (256 or 512) threads. One rank needs no
// sm_90. Time here is latency, so every weight is asked for before any is needed, and the ranks meet only twice:
//   1. Each computes a share of the maps and sends it to all.
//   2. Each computes whole planes of features, multiplies them by their columns of fc1, and sends the sums to rank 0,
//      which runs the last two layers.
// No block ends before it has received all that is sent to it.
#include "common/cp_async.cuh"
#include "common/warp.cuh"
#include "tasks/lenet5/network.cuh"
#if RANKS > 1
#include "common/tma.cuh"
#endif

constexpr int RANK_WINDOWS = round_up(MAPS * MAP_SIZE / RANKS, 4), RANK_PLANES = PLANES / RANKS;
// A rank's features, widened to whole aligned quads.
constexpr int RANK_FEATURES = FEATURES / RANKS, SLICE = round_up(RANK_FEATURES, 4);
constexpr int FILTER_PITCH = round_up(TAPS, 4);
// A pass of a dense layer has ROWS outputs, and ROW_LANES lanes share each. The first NEAR_CLASSES come early.
constexpr int ROWS = 128, ROW_LANES = THREADS / ROWS, WARP_ROWS = WARP_SIZE / ROW_LANES, NEAR_CLASSES = 32;

struct alignas(16) Storage {
    float image[PIXELS], maps[MAPS * MAP_SIZE], features[SLICE];
    float fc1_sums[RANKS][HIDDEN1], hidden1[HIDDEN1], hidden2[HIDDEN2];
    // conv1's, then this rank's of conv2.
    float filters[MAPS + RANK_PLANES * MAPS][FILTER_PITCH];
    float conv1_bias[8], conv2_bias[PLANES], fc1_bias[HIDDEN1], fc2_bias[HIDDEN2];
    float fc3[NEAR_CLASSES * HIDDEN2], fc3_bias[NEAR_CLASSES];
#if RANKS > 1
    float fc1[HIDDEN1 * SLICE], fc2[HIDDEN2 * HIDDEN1];
    Mbarrier maps_received, sums_received, fc2_received;
#endif
};
static_assert(sizeof(Storage) == SHARED_BYTES);

__device__ __forceinline__ void request_values(float *to, const float *from, u32 count) {
    if (threadIdx.x < count)
        cp_async<4>(to + threadIdx.x, from + threadIdx.x);
}

// Copies Rows rows of Width values, Piece at a time. A thread keeps its column, so its addresses differ by constants.
template <u32 Rows, u32 Width, u32 Piece, u32 ToPitch, u32 FromPitch>
__device__ __forceinline__ void request_rows(float *to, const float *from) {
    constexpr u32 PIECES = Width / Piece, LANES = PIECES <= 8 ? 8 : PIECES <= 16 ? 16 : round_up(PIECES, 32u);
    constexpr u32 PASS_ROWS = THREADS / LANES;
    const u32 row = threadIdx.x / LANES, column = threadIdx.x % LANES * Piece;
    to += row * ToPitch + column;
    from += row * FromPitch + column;
    if (column < Width)
#pragma unroll
        for (u32 first = 0; first < Rows; first += PASS_ROWS)
            if (first + PASS_ROWS <= Rows || first + row < Rows)
                cp_async<4 * Piece>(to + first * ToPitch, from + first * FromPitch);
}

struct Filter {
    float4 quads[FILTER_PITCH / 4];

    __device__ __forceinline__ explicit Filter(const float *taps) {
#pragma unroll
        for (int i = 0; i < FILTER_PITCH / 4; ++i)
            quads[i] = load_quad(taps + 4 * i);
    }

    __device__ __forceinline__ float operator()(int tap, int) const {
        const float4 quad = quads[tap / 4];
        return tap % 4 == 0 ? quad.x : tap % 4 == 1 ? quad.y : tap % 4 == 2 ? quad.z : quad.w;
    }
};

// This thread's output in a pass of a dense layer. Neighbouring lanes have neighbouring outputs.
__device__ __forceinline__ u32 thread_row() {
    return threadIdx.x / WARP_SIZE * WARP_ROWS + threadIdx.x % WARP_ROWS;
}

__device__ __forceinline__ bool leads_row() {
    return threadIdx.x % WARP_SIZE < WARP_ROWS;
}

// A lane's share of one row of Count weights, loaded apart from its use so that the loads can precede a wait.
template <int Count> struct RowShare {
    static constexpr int QUADS = Count / 4, OWN = ceil_div(QUADS, ROW_LANES);
    // With an even pitch, eight rows would meet in four banks unless half of them swap their shares.
    const u32 first = threadIdx.x % WARP_SIZE / WARP_ROWS ^ (QUADS % 2 == 0 ? threadIdx.x / 4 % 2 : 0);
    float4 weights[OWN];

    __device__ __forceinline__ float4 read(const float *values, int i) const {
        const bool inside = (i + 1) * ROW_LANES <= QUADS || first + i * ROW_LANES < QUADS;
        return inside ? load_quad(values + 4 * first + 4 * i * ROW_LANES) : make_float4(0, 0, 0, 0);
    }

    __device__ __forceinline__ void load(const float *row) {
#pragma unroll
        for (int i = 0; i < OWN; ++i)
            weights[i] = read(row, i);
    }

    // Zeroes all but the Kept weights from `start` on, which is below 4.
    template <int Kept> __device__ __forceinline__ void keep(u32 start) {
#pragma unroll
        for (int i = 0; i < OWN; ++i) {
            const auto kept = [&](float weight, u32 j) {
                return 4 * (first + i * ROW_LANES) + j - start < Kept ? weight : 0;
            };
            const float4 w = weights[i];
            if (i == 0 || 4 * (i + 1) * ROW_LANES > Kept)
                weights[i] = make_float4(kept(w.x, 0), kept(w.y, 1), kept(w.z, 2), kept(w.w, 3));
        }
    }

    // The whole warp calls, and each of the row's lanes gets the result.
    __device__ __forceinline__ float times(const float *inputs) const {
        float4 sums = make_float4(0, 0, 0, 0);
#pragma unroll
        for (int i = 0; i < OWN; ++i) {
            const float4 x = read(inputs, i), w = weights[i];
            sums = make_float4(sums.x + w.x * x.x, sums.y + w.y * x.y, sums.z + w.z * x.z, sums.w + w.w * x.w);
        }
        float sum = (sums.x + sums.y) + (sums.z + sums.w);
#pragma unroll
        for (int distance = WARP_ROWS; distance < WARP_SIZE; distance *= 2)
            sum += __shfl_xor_sync(ALL_LANES, sum, distance);
        return sum;
    }
};

// The values of four neighbouring lanes, in each of them: a quad crosses the cluster for the price of one value.
__device__ __forceinline__ float4 gather_quad(float value) {
    return make_float4(__shfl_sync(ALL_LANES, value, 0, 4), __shfl_sync(ALL_LANES, value, 1, 4),
                       __shfl_sync(ALL_LANES, value, 2, 4), __shfl_sync(ALL_LANES, value, 3, 4));
}

__device__ __forceinline__ void convolve_image(Storage &storage, u32 rank) {
    const u32 end = min((rank + 1) * RANK_WINDOWS, u32{MAPS * MAP_SIZE}), lane = threadIdx.x % WARP_SIZE;
#pragma unroll 1
    for (u32 first = rank * RANK_WINDOWS + warp_index() * WARP_SIZE; first < end; first += THREADS) {
        const u32 task = min(first + lane, end - 1), map = task / MAP_SIZE;
        const float *corner = &storage.image[2 * (task % MAP_SIZE / MAP_SIDE * IMAGE_SIDE + task % MAP_SIDE)];
        float sums[1][4] = {};
        convolve_window(
            sums, [&](int y) { return corner + y * IMAGE_SIDE; }, Filter(storage.filters[map]));
        const float value = pool(sums[0], storage.conv1_bias[map]);
#if RANKS > 1
        const float4 quad = gather_quad(value);
#pragma unroll
        for (u32 pass = 0; pass < ceil_div(RANKS, 4); ++pass)
            if (const u32 to = 4 * pass + lane % 4; first + lane < end && to < RANKS)
                cluster_store_async(cluster_address(&storage.maps[task / 4 * 4], to), quad,
                                    cluster_address(&storage.maps_received, to));
#else
        if (first + lane < end)
            storage.maps[task] = value;
#endif
    }
}

// Eight lanes share a feature, and six of them take a map each. A thread keeps its filter from window to window.
__device__ __forceinline__ void convolve_maps(Storage &storage, u32 rank) {
    const u32 map = min(threadIdx.x % 8, u32{MAPS - 1}), plane = threadIdx.x / 8 % RANK_PLANES;
    const Filter filter(storage.filters[MAPS + plane * MAPS + map]);
    const float bias = storage.conv2_bias[rank * RANK_PLANES + plane];
#if RANKS > 1
    storage.maps_received.wait(0);
#else
    __syncthreads();
#endif
#pragma unroll 1
    for (u32 first = warp_index() * 4; first < RANK_FEATURES; first += THREADS / 8) {
        const u32 task = first + threadIdx.x % WARP_SIZE / 8, place = min(task / RANK_PLANES, u32{PLANE_SIZE - 1});
        const float *corner = &storage.maps[map * MAP_SIZE + 2 * (place / PLANE_SIDE * MAP_SIDE + place % PLANE_SIDE)];
        float sums[1][4] = {};
        convolve_window(
            sums, [&](int y) { return corner + y * MAP_SIDE; }, filter);
#pragma unroll
        for (float &sum : sums[0])
            sum = warp_sum<8>(threadIdx.x % 8 < MAPS ? sum : 0.0f);
        if (threadIdx.x % 8 == 0 && task < RANK_FEATURES)
            storage.features[rank * RANK_FEATURES % 4 + plane * PLANE_SIZE + place] = pool(sums[0], bias);
    }
}

// Leaves each rank's sums in rank 0's `fc1_sums`.
__device__ __forceinline__ void multiply_features(Storage &storage, const float *weight, u32 rank) {
    const u32 row = min(thread_row(), u32{HIDDEN1 - 1});
    constexpr int PIECE = SLICE < 100 ? SLICE : 100;
    cp_async_wait<0>();
    __syncthreads();
    float sum = 0;
#pragma unroll 2
    for (int first = 0; first < SLICE; first += PIECE) {
        RowShare<PIECE> share;
        share.load(weight + row * SLICE + first);
        // Other ranks' weights meet zeros here, which an infinite one would turn into NaN.
        if constexpr (SLICE > RANK_FEATURES)
            share.keep<RANK_FEATURES>(rank * RANK_FEATURES % 4);
        sum += share.times(storage.features + first);
    }
#if RANKS > 1
    const float4 quad = gather_quad(sum);
    if (leads_row() && thread_row() % 4 == 0 && thread_row() < HIDDEN1)
        cluster_store_async(cluster_address(&storage.fc1_sums[rank][row], 0), quad,
                            cluster_address(&storage.sums_received, 0));
#else
    if (leads_row() && thread_row() < HIDDEN1)
        storage.fc1_sums[rank][row] = sum;
#endif
}

__device__ __forceinline__ void classify(Storage &storage, const float *fc2, Layer fc3, int classes, float *logits) {
    const int row = thread_row(), warp_row = warp_index() * WARP_ROWS;
    RowShare<HIDDEN1> second;
#if RANKS > 1
    storage.fc2_received.wait(0);
#endif
    if (warp_row < HIDDEN2)
        second.load(fc2 + min(row, HIDDEN2 - 1) * HIDDEN1);
#if RANKS > 1
    storage.sums_received.wait(0);
#else
    __syncthreads();
#endif
    if (threadIdx.x < HIDDEN1) {
        float sum = storage.fc1_bias[threadIdx.x];
#pragma unroll
        for (int rank = 0; rank < RANKS; ++rank)
            sum += storage.fc1_sums[rank][threadIdx.x];
        storage.hidden1[threadIdx.x] = relu(sum);
    }
    __syncthreads();
    if (warp_row < HIDDEN2) {
        const float sum = second.times(storage.hidden1);
        if (leads_row() && row < HIDDEN2)
            storage.hidden2[row] = relu(sum + storage.fc2_bias[row]);
    }
    __syncthreads();
#pragma unroll 1
    for (int first = 0; first + warp_row < classes; first += ROWS) {
        const int output = min(first + row, classes - 1);
        const bool near = output < NEAR_CLASSES;
        RowShare<HIDDEN2> third;
        third.load((near ? storage.fc3 : fc3.weight) + i64{output} * HIDDEN2);
        const float bias = (near ? storage.fc3_bias : fc3.bias)[output], sum = third.times(storage.hidden2);
        if (leads_row() && first + row < classes)
            logits[output] = sum + bias;
    }
}

// Brings the weights of fc1 and fc2 to shared memory, or with one rank, where they would not fit, to the caches.
__device__ __forceinline__ void request_hidden_weights(Storage &storage, const float *fc1, const float *fc2, u32 rank) {
#if RANKS > 1
    if (threadIdx.x == THREADS - 1) {
        storage.maps_received.init(1);
        storage.sums_received.init(1);
        storage.fc2_received.init(1);
        storage.maps_received.arrive_expecting(sizeof(storage.maps));
        mbarrier_publish();
        if (rank == 0) {
            storage.sums_received.arrive_expecting(sizeof(storage.fc1_sums));
            storage.fc2_received.arrive_expecting(sizeof(storage.fc2));
            bulk_load(storage.fc2, fc2, sizeof(storage.fc2), storage.fc2_received);
        }
    }
    __syncwarp();
    cluster_arrive_relaxed();
    request_rows<HIDDEN1, SLICE, 4, SLICE, FEATURES>(storage.fc1, fc1 + rank * RANK_FEATURES / 4 * 4);
#else
    prefetch_values(fc1, HIDDEN1 * FEATURES, threadIdx.x, THREADS);
    prefetch_values(fc2, HIDDEN2 * HIDDEN1, threadIdx.x, THREADS);
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    per_image(const float *x, LAYER_PARAMETERS(conv1), LAYER_PARAMETERS(conv2), LAYER_PARAMETERS(fc1),
              LAYER_PARAMETERS(fc2), LAYER_PARAMETERS(fc3), float *y, int classes) {
    extern __shared__ __align__(16) u8 shared[];
    Storage &storage = *reinterpret_cast<Storage *>(shared);
    const u32 rank = blockIdx.x % RANKS;
    const i64 image = blockIdx.x / RANKS;

    if (threadIdx.x < PIXELS / 4)
        cp_async<16>(&storage.image[4 * threadIdx.x], x + image * PIXELS + 4 * threadIdx.x);
    request_rows<MAPS, TAPS, 1, FILTER_PITCH, TAPS>(storage.filters[0], conv1_weight);
    request_rows<RANK_PLANES * MAPS, TAPS, 1, FILTER_PITCH, TAPS>(storage.filters[MAPS],
                                                                  conv2_weight + rank * RANK_PLANES * MAPS * TAPS);
    request_values(storage.conv1_bias, conv1_bias, MAPS);
    request_values(storage.conv2_bias, conv2_bias, PLANES);
    cp_async_commit();
    request_hidden_weights(storage, fc1_weight, fc2_weight, rank);
    if (rank == 0) {
        const u32 near_classes = min(classes, NEAR_CLASSES);
#pragma unroll 1
        for (u32 i = 4 * threadIdx.x; i < near_classes * HIDDEN2; i += 4 * THREADS)
            cp_async<16>(&storage.fc3[i], fc3_weight + i);
        request_values(storage.fc1_bias, fc1_bias, HIDDEN1);
        request_values(storage.fc2_bias, fc2_bias, HIDDEN2);
        request_values(storage.fc3_bias, fc3_bias, near_classes);
    }
    cp_async_commit();
    // The slice's ends may be other ranks' features.
    if (SLICE > RANK_FEATURES && threadIdx.x < SLICE)
        storage.features[threadIdx.x] = 0;
#if RANKS > 1
    cluster_wait();
    const float *fc1 = storage.fc1, *fc2 = storage.fc2;
#else
    const float *fc1 = fc1_weight, *fc2 = fc2_weight;
#endif
    cp_async_wait<1>();
    __syncthreads();

    convolve_image(storage, rank);
    convolve_maps(storage, rank);
    multiply_features(storage, fc1, rank);
    if (rank == 0)
        classify(storage, fc2, LAYER(fc3), classes, y + image * classes);
}
