// One dense layer, conv3x3(ReLU(BN(features))), with mma.sync or multiply-adds. The grid is (tiles, slices).
// A slice sums every gridDim.y-th chunk; with more than one, each writes fp32 sums for add_slices.cu.
//
// STAGES   chunks held in shared memory
#include "common/cp_async.cuh"
#include "common/dependent_launch.cuh"
#include "tasks/densenet201/tile.cuh"

constexpr int THREADS = TILE_WARPS * WARP_SIZE;
constexpr int COPY_QUADS = 16 / sizeof(Quad);
static_assert(STAGES * sizeof(Stage) == SHARED_BYTES);

__device__ __forceinline__ void load(Stage &stage, const Quad *features, const PackedChunk &packed, const Maps &maps,
                                     const Tile &tile) {
    for (u32 quad = threadIdx.x * COPY_QUADS; quad < WINDOW_SLOTS * CHUNK_QUADS; quad += THREADS * COPY_QUADS) {
        const int row = tile.row - 1 + quad / CHUNK_QUADS / PITCH, column = tile.column + quad / CHUNK_QUADS % PITCH;
        if (maps.contains(row, column))
            cp_async<16>(&stage.window[quad], features + maps.pixel(tile.image, row, column) + quad % CHUNK_QUADS);
    }
    for (u32 i = threadIdx.x; i < sizeof(PackedChunk) / 16; i += THREADS)
        cp_async<16>(reinterpret_cast<uint4 *>(&stage.packed) + i, reinterpret_cast<const uint4 *>(&packed) + i);
}

__device__ __forceinline__ void multiply_chunk(Sums &sums, const Reader &reader, const Stage &stage, int lane) {
    u32 operands[OPERANDS][PRODUCTS][4];
    reader.read(operands, stage);
#pragma unroll
    for (int i = 0; i < Product<TAPS>::COUNT; ++i) {
        const Product<TAPS> product(i);
        const WeightGroup *groups = stage.packed.groups[product.row][product.weights];
#pragma unroll
        for (int group = 0; group < COLUMNS / 8; group += 2) {
            u32 words[4];
            load_matrices(words, reinterpret_cast<const uint4 *>(groups + group) + lane);
#pragma unroll
            for (int j = 0; j < 2 * WARP_RUNS; ++j) {
                float *four = &sums[j / 2][(group + j % 2) * 4];
                float d[4] = {four[0], four[1], four[2], four[3]};
                add_product(d, product.corrects, operands[j / 2 * RUN_ROWS + product.row][product.pixels],
                            {words[j % 2 * 2], words[j % 2 * 2 + 1]});
                four[0] = d[0], four[1] = d[1], four[2] = d[2], four[3] = d[3];
            }
        }
    }
}

// The same sums in the same places, without tensor cores: each lane goes through all quads of its slots.
__device__ __forceinline__ void multiply_plainly(Sums &sums, const Reader &reader, const Stage &stage, int lane) {
#pragma unroll 1
    for (int quad = 0; quad < CHUNK_QUADS; ++quad) {
        float4 values[OCTETS];
#pragma unroll
        for (int octet = 0; octet < OCTETS; ++octet) {
            const Quad raw = stage.window[reader.first_quad - lane % 4 + quad + octet * WARP_SIZE];
            values[octet] = reader.inside[octet] ? widen(stage.packed.norms[quad].activate(raw)) : float4{};
        }
#pragma unroll
        for (int y = 0; y < TAPS; ++y)
#pragma unroll
            for (int i = 0; i < COLUMNS / 4; ++i) {
                const float4 w = stage.packed.quads[y][quad][i / 2 * 8 + lane % 4 * 2 + i % 2];
#pragma unroll
                for (int octet = 0; octet < 2 * WARP_RUNS; ++octet) {
                    const float4 x = values[octet + y * PITCH / 8];
                    float &sum = sums[octet / 2][i / 2 * 4 + octet % 2 * 2 + i % 2];
                    sum = fmaf(x.w, w.w, fmaf(x.z, w.z, fmaf(x.y, w.y, fmaf(x.x, w.x, sum))));
                }
            }
    }
}

// The layer reads `chunks` chunks: the first `given_chunks` from `given` and the rest from `grown`, to which it
// appends.
extern "C" __global__ void __launch_bounds__(THREADS)
    portable(const Quad *given, Quad *grown, const PackedChunk *packed, float4 *slice_sums, int images, int size,
             int given_chunks, int chunks) {
    extern __shared__ __align__(128) char shared_bytes[];
    Stage *stages = reinterpret_cast<Stage *>(shared_bytes);
    const int warp = threadIdx.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
    const int slice = blockIdx.y, slices = gridDim.y, steps = ceil_div(chunks - slice, slices);
    const Maps maps{images, size};
    const Tile tile(maps, blockIdx.x);
    const Reader reader(maps, tile, warp, lane);
    wait_for_previous_launch();
    start_next_launch();

    float4 pieces[WARP_PIECES] = {};
    Sums sums = {};
#pragma unroll 1
    for (int step = 1 - STAGES; step < steps; ++step) {
        __syncthreads();
        const int ahead = step + STAGES - 1, chunk = slice + ahead * slices;
        if (ahead < steps)
            load(stages[ahead % STAGES],
                 chunk < given_chunks ? given + chunk * maps.chunk_quads()
                                      : grown + (chunk - given_chunks) * maps.chunk_quads(),
                 packed[chunk], maps, tile);
        cp_async_commit();
        if (step < 0)
            continue;
        cp_async_wait<STAGES - 1>();
        __syncthreads();
        if constexpr (HOW == Method::fma)
            multiply_plainly(sums, reader, stages[step % STAGES], lane);
        else
            multiply_chunk(sums, reader, stages[step % STAGES], lane);
        if constexpr (TAKES_OVER) {
            add_taps(pieces, sums, lane);
#pragma unroll
            for (int i = 0; i < WARP_RUNS * COLUMNS / 2; ++i)
                sums[i / (COLUMNS / 2)][i % (COLUMNS / 2)] = 0;
        }
    }
    if constexpr (!TAKES_OVER)
        add_taps(pieces, sums, lane);

#pragma unroll
    for (int piece = 0; piece < WARP_PIECES; ++piece)
        tile.place(maps, warp * WARP_PIECES + piece, lane, [&](i64 index) {
            if (slices == 1)
                grown[(chunks - given_chunks) * maps.chunk_quads() + index] = narrow(pieces[piece]);
            else
                slice_sums[slice * GROWTH_CHUNKS * maps.chunk_quads() + index] = pieces[piece];
        });
}
