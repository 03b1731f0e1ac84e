// A convolution on wgmma, from and to PyTorch's layout, after pack_filters.cuh. A block stays on its SM and takes every
// BLOCKS-th tile. Its warps are a pipeline: loaders round patches of the input into shared memory, one warpgroup
// multiplies each patch by the weights of every tap, and finishers take the sums from shared memory to the output.
//
//   LOADERS, FINISHERS   threads
//   PATCH_STAGES         patches in shared memory
//   WEIGHT_STAGES        bunches of weights, which the loaders' last warp fetches. With 0, all weights stay there
//   BUNCH                slabs in one, a multiple of PIECE; a pass's last may have fewer
//   SUM_STAGES           tiles of sums
//   SHARED_BYTES         the dynamic shared memory of the launch
//   MULTIPLIER_REGISTERS, OTHER_REGISTERS   in a thread
#pragma once

#include "common/tma.cuh"
#include "templates/conv/fragments.cuh"
#if STAGED
#include "templates/conv/finisher.cuh"
#else
#include "templates/conv/storing.cuh"
#endif
#if TAIL
#include "templates/conv/tail.cuh"
#endif

constexpr bool RESIDENT = WEIGHT_STAGES == 0;
constexpr int PATCH_LOADERS = RESIDENT ? LOADERS : LOADERS - WARP_SIZE, BUNCHES = RESIDENT ? 1 : WEIGHT_STAGES;
constexpr int MULTIPLIER_WARPS = WARPGROUP_SIZE / WARP_SIZE;
constexpr int FINISHERS_BARRIER = 1, FIRST_SUMS_BARRIER = 2; // at the latter, finishers give sums back

// What the loaders have seen in each of the last tiles that had steps. Later ones' marks are larger, so none is
// cleared.
struct Fits {
    static constexpr int TILES = 8;
    static_assert(PATCH_STAGES + 1 < TILES);

    u32 marks[TILES];

    __device__ __forceinline__ void note(u32 number, Fit fit) {
        if (fit != FITS)
            atomicMax(&marks[number % TILES], 4 * number + fit);
    }

    __device__ __forceinline__ u32 of(u32 number) const {
        return max(marks[number % TILES], 4 * number) - 4 * number;
    }
};

// A tail comes with every CHUNKS-th patch, and is released with it.
using TailPosition = RingPosition<ceil_div(PATCH_STAGES, CHUNKS)>;

struct Storage {
    SlabParts weights[RESIDENT ? tail_weights_index(GROUPS, 0, 0) : BUNCHES * BUNCH * DEPTH];
#if TAIL
    TailPatch tails[ceil_div(PATCH_STAGES, CHUNKS)];
#endif
    Patch patches[PATCH_STAGES]; // not last: where HALVED, memcheck takes wgmma to read twice as far as it does
    StagedSums sums[SUM_STAGES];
#if STAGED
    Finisher::Shared finisher;
#endif
    float factors[2][FILTERS]; // that undo the scales, for tiles in turn
    u32 sum_fits[SUM_STAGES][MULTIPLIER_WARPS], is_spoiled[SUM_STAGES];
    Fits input_fits;
    Mbarrier weights_full[BUNCHES], weights_empty[BUNCHES];
    Mbarrier patch_full[PATCH_STAGES], patch_empty[PATCH_STAGES], sums_full[SUM_STAGES];

    __device__ __forceinline__ void init() {
        for (int i = 0; i < BUNCHES; ++i)
            weights_full[i].init(1), weights_empty[i].init(MULTIPLIER_WARPS);
        for (int i = 0; i < PATCH_STAGES; ++i)
            patch_full[i].init(PATCH_LOADERS), patch_empty[i].init(MULTIPLIER_WARPS);
        for (Mbarrier &full : sums_full)
            full.init(WARPGROUP_SIZE);
        input_fits = {};
        mbarrier_publish();
    }
};
static_assert(sizeof(Storage) <= SHARED_BYTES);

struct Convolution {
    Storage &storage;
    const SlabParts *packed;
    const RowScale *scales;
    Notes *notes;
    u32 *redo_list;
    u32 images, tiles;

    __device__ __forceinline__ u32 index_at(u32 place) const {
        return REDO ? redo_list[place] : place;
    }

    __device__ __forceinline__ const RowScale *scales_of(const OutputTile &tile) const {
        return scales + (tile.group * FILTER_BLOCKS + tile.filter_block) * FILTERS;
    }

    template <class Weights>
    __device__ __forceinline__ void load_bunches(const Weights *first, const Bounds &slabs,
                                                 RingPosition<BUNCHES> &next) const {
        constexpr int IN_BUNCH = BUNCH * sizeof(TapWeights) / sizeof(Weights);
#pragma unroll 1
        for (int slab = slabs[0]; slab < slabs[PHASES]; slab += IN_BUNCH) {
            const u32 bytes = min(IN_BUNCH, slabs[PHASES] - slab) * sizeof(Weights);
            Mbarrier &full = storage.weights_full[next.stage];
            storage.weights_empty[next.stage].wait(next.parity ^ 1);
            full.arrive_expecting(bytes);
            bulk_load(reinterpret_cast<Weights *>(storage.weights) + next.stage * IN_BUNCH, first + slab, bytes, full);
            next.advance();
        }
    }

    __device__ __forceinline__ void load_weights() const {
        RingPosition<BUNCHES> next;
#pragma unroll 1
        for (u32 place = blockIdx.x; place < tiles; place += BLOCKS) {
            const OutputTile tile(index_at(place));
            tile.for_each_step([&](u32 chunk, const Pass &pass) {
                load_bunches(reinterpret_cast<const TapWeights *>(packed) +
                                 weights_index(tile.group, tile.filter_block, chunk, 0),
                             pass.slabs, next);
#if TAIL
                if (chunk + 1 == CHUNKS)
                    load_bunches(packed + tail_weights_index(tile.group, tile.filter_block, 0), pass.tail, next);
#endif
            });
        }
    }

    __device__ __forceinline__ void load_patches(const fused::Functors &region, u32 first_thread) const {
        const Notes noted = SCALED ? *notes : Notes{};
        RingPosition<PATCH_STAGES> next;
        [[maybe_unused]] TailPosition next_tail;
        u32 number = 0;
#pragma unroll 1
        for (u32 place = blockIdx.x; place < tiles; place += BLOCKS) {
            const OutputTile tile(index_at(place));
            tile.for_each_step([&](u32 chunk, const Pass &pass) {
                Mbarrier &empty = storage.patch_empty[next.stage];
                Range range;
                u32 lane = threadIdx.x % WARP_SIZE;
                make_opaque(lane); // or each slot's coordinates are kept in registers
#pragma unroll 1
                for (u32 first = first_thread * SLOTS; first < Patch::COUNT; first += PATCH_LOADERS * SLOTS) {
                    PatchShare share(region, tile, pass, chunk, images, first + lane);
#if TAIL
                    TailShare tail;
                    if (chunk + 1 == CHUNKS)
                        tail.load(region, tile, chunk, share.sources);
#endif
                    empty.wait(next.parity ^ 1);
                    share.prepare(region, tile, chunk);
                    share.store(storage.patches[next.stage], chunk, first + lane, noted.input_scale, range);
#if TAIL
                    if (chunk + 1 == CHUNKS)
                        tail.store(region, tile, share.sources, storage.tails[next_tail.stage], first + lane,
                                   noted.input_scale, range);
#endif
                }
                if (TAIL > 0 && chunk + 1 == CHUNKS)
                    next_tail.advance();
                if (Patch::COUNT <= (PATCH_LOADERS - WARP_SIZE) * SLOTS) // then some warps have had no share
                    empty.wait(next.parity ^ 1);
                if constexpr (SCALED)
                    storage.input_fits.note(number, range.fit(noted));
                fence_async_proxy();
                storage.patch_full[next.stage].arrive();
                next.advance();
            });
            number += tile.has_steps();
        }
    }

    // What the products that may still be running read.
    struct InUse {
        int bunch = -1, patch = -1;
    };

    __device__ __forceinline__ void release(InUse &used, u32 thread) const {
        if (!RESIDENT && used.bunch >= 0 && thread % WARP_SIZE == 0)
            storage.weights_empty[used.bunch].arrive();
        if (used.patch >= 0 && thread % WARP_SIZE == 0)
            storage.patch_empty[used.patch].arrive();
        used = {};
    }

    // Notes the factor that undoes a filter's scale and the input's.
    static __device__ __forceinline__ u32 note_factor(float &factor, RowScale scale, float input_inverse) {
        factor = scale.inverse * input_inverse;
        const bool is_normal = factor >= 0x1p-126f && factor <= 0x1p127f;
        return scale.inverse > 0.0f && !is_normal ? OVERFLOWS : scale.least_sum > 0.0f ? UNDERFLOWS : FITS;
    }

    // Multiplies a patch by a pass's slabs. Where all stay in shared memory, slab 0 is the `first` Weights.
    template <class Weights, int Piece, class AnyPatch>
    __device__ __forceinline__ void multiply_pass(Fragments &fragments, const AnyPatch &patch, const Bounds &slabs,
                                                  const u32 *all_shifts, int first, RingPosition<BUNCHES> &bunch,
                                                  InUse &used, u32 thread) const {
        constexpr int IN_BUNCH = BUNCH * sizeof(TapWeights) / sizeof(Weights);
        int in_bunch = 0;
#pragma unroll
        for (int phase = 0; phase < PHASES; ++phase) {
#pragma unroll 1
            for (int slab = slabs[phase]; slab < slabs[phase + 1]; slab += Piece) {
                u32 shifts[Piece];
#pragma unroll
                for (int i = 0; i < Piece; ++i)
                    shifts[i] = all_shifts[slab + i];
                if (!RESIDENT && in_bunch == 0)
                    storage.weights_full[bunch.stage].wait(bunch.parity);
                const int place = RESIDENT ? first + slab : bunch.stage * IN_BUNCH + in_bunch;
                fragments.multiply<sizeof(Weights) / sizeof(SlabParts)>(
                    phase, reinterpret_cast<const Weights *>(storage.weights) + place, patch.vectors, shifts);
                if constexpr (PARTS == 1) {
                    wgmma_wait<1>();
                    release(used, thread);
                }
                in_bunch += Piece;
                if (IN_BUNCH == Piece || in_bunch == IN_BUNCH || slab + Piece == slabs[PHASES]) {
                    used.bunch = bunch.stage, in_bunch = 0;
                    bunch.advance();
                }
                if constexpr (PARTS == 2)
                    release(used, thread);
            }
        }
    }

    __device__ __forceinline__ void multiply(u32 thread) const {
        RingPosition<BUNCHES> bunch;
        RingPosition<PATCH_STAGES> patch;
        [[maybe_unused]] TailPosition tail;
        RingPosition<2 * SUM_STAGES> turn;
        u32 number = 0;
        if (RESIDENT)
            storage.weights_full[0].wait(0);
#pragma unroll 1
        for (u32 place = blockIdx.x; place < tiles; place += BLOCKS) {
            const OutputTile tile(index_at(place));
            // Asked for now, and needed after the products.
            RowScale own[ceil_div(FILTERS, WARPGROUP_SIZE)];
            const float input_inverse = SCALED ? notes->input_inverse : 1.0f;
#pragma unroll
            for (int i = 0; i < ceil_div(FILTERS, WARPGROUP_SIZE) && SCALED; ++i)
                own[i] = scales_of(tile)[min(thread + i * WARPGROUP_SIZE, FILTERS - 1u)];
            Fragments fragments;
            InUse used;
            fragments.pin();
            tile.for_each_step([&](u32 chunk, const Pass &pass) {
                storage.patch_full[patch.stage].wait(patch.parity);
                const int first = RESIDENT ? weights_index(tile.group, tile.filter_block, chunk, 0) : 0;
                multiply_pass<TapWeights, PIECE>(fragments, storage.patches[patch.stage], pass.slabs, SLAB_SHIFTS,
                                                 first, bunch, used, thread);
#if TAIL
                if (chunk + 1 == CHUNKS) {
                    multiply_pass<SlabParts, 1>(
                        fragments, storage.tails[tail.stage], pass.tail, SLAB_SHIFTS + SLAB_COUNT,
                        tail_weights_index(tile.group, tile.filter_block, 0), bunch, used, thread);
                    tail.advance();
                }
#endif
                used.patch = patch.stage;
                patch.advance();
                if constexpr (PARTS == 2)
                    release(used, thread);
            });
            u32 fit = SCALED && tile.has_steps() ? storage.input_fits.of(number++) : FITS;
            wgmma_wait<0>();
            fragments.pin();
            release(used, thread);

            const u32 stage = turn.stage % SUM_STAGES;
            float *const factors = storage.factors[turn.stage % 2];
#pragma unroll
            for (int i = 0; i < ceil_div(FILTERS, WARPGROUP_SIZE) && SCALED; ++i)
                if (thread + i * WARPGROUP_SIZE < FILTERS)
                    fit = max(fit, note_factor(factors[thread + i * WARPGROUP_SIZE], own[i], input_inverse));
            named_barrier_sync(FIRST_SUMS_BARRIER + stage, WARPGROUP_SIZE + FINISHERS);
            fragments.put(storage.sums[stage], factors, thread);
            if constexpr (SCALED) {
                fit = warp_max(fit);
                if (thread % WARP_SIZE == 0)
                    storage.sum_fits[stage][thread / WARP_SIZE] = fit;
                if (thread == 0)
                    storage.is_spoiled[stage] = false;
            }
            storage.sums_full[stage].arrive();
            turn.advance();
        }
    }

    // Nearly always, the scales have fitted every value.
    template <class Team>
    __device__ __forceinline__ bool needs_redo(const OutputTile &tile, u32 stage, const Team &team) const {
        const u32 *fits = storage.sum_fits[stage], fit = max(max(fits[0], fits[1]), max(fits[2], fits[3]));
        if (fit != UNDERFLOWS)
            return fit == OVERFLOWS;
        if (storage.sums[stage].finds_underflow(tile, images, scales_of(tile), notes->input_inverse, team.thread))
            atomicMax(&storage.is_spoiled[stage], 1u);
        team.sync();
        return storage.is_spoiled[stage];
    }

    template <class Team>
    __device__ __forceinline__ void finish_tile(const fused::Functors &region, const OutputTile &tile,
                                                const StagedSums &sums, float *partials, const Team &team) const {
#if STAGED
        const Output first(tile, 0, images);
        const Corner corner{first.image, tile.group, tile.filter_block * FILTERS, first.z, first.y, first.x};
        Finisher::run(region, corner, sums, storage.finisher, team, partials);
#else
        storing::run(region, sums, tile, images, partials, team.thread);
#endif
    }

    __device__ __forceinline__ void finish(const fused::Functors &region, float *partials, u32 thread) const {
        const Crew<FINISHERS_BARRIER, FINISHERS> team{thread};
        const auto offer = [&](u32 stage, u32 place) {
            if (place < tiles)
                named_barrier_arrive(FIRST_SUMS_BARRIER + stage, WARPGROUP_SIZE + FINISHERS);
        };
        for (int stage = 0; stage < SUM_STAGES; ++stage)
            offer(stage, blockIdx.x + stage * BLOCKS);
        RingPosition<SUM_STAGES> next;
#pragma unroll 1
        for (u32 place = blockIdx.x; place < tiles; place += BLOCKS) {
            const OutputTile tile(index_at(place));
            storage.sums_full[next.stage].wait(next.parity);
            if (!SCALED || !needs_redo(tile, next.stage, team))
                finish_tile(region, tile, storage.sums[next.stage], partials, team);
            else if (thread == 0)
                redo_list[atomicAdd(&notes->redo_count, 1)] = place;
            __syncwarp();
            offer(next.stage, place + SUM_STAGES * BLOCKS);
            next.advance();
        }
    }
};

extern "C" __global__ void __launch_bounds__(WARPGROUP_SIZE + LOADERS + FINISHERS, 1)
    conv_patches(const void *packed, const RowScale *scales, Notes *notes, u32 *redo_list, float *partials, int images,
                 int tiles, FUSED_PARAMETERS) {
    extern __shared__ __align__(128) u8 shared[];
    // Held in a register: it would otherwise be derived from a slow special register again for each piece.
    const u32 base = __shfl_sync(ALL_LANES, shared_address(shared), 0);
    Storage &storage = *static_cast<Storage *>(__cvta_shared_to_generic(base));
    if (threadIdx.x == 0)
        storage.init();
#if TAIL
    for (u32 i = threadIdx.x; i < sizeof storage.tails / sizeof(uint4); i += blockDim.x)
        reinterpret_cast<uint4 *>(storage.tails)[i] = {};
    fence_async_proxy();
#endif
    start_next_launch();
    __syncthreads();
    wait_for_previous_launch();
    const Convolution convolution{storage,     static_cast<const SlabParts *>(packed), scales, notes, redo_list,
                                  u32(images), REDO ? notes->redo_count : u32(tiles)};
    if (REDO && blockIdx.x >= convolution.tiles)
        return;

    const u32 first_thread = warp_index() * WARP_SIZE;
    if (first_thread >= FINISHERS + LOADERS) {
        if constexpr (MULTIPLIER_REGISTERS > OTHER_REGISTERS)
            warpgroup_grow_registers<MULTIPLIER_REGISTERS>();
        if (RESIDENT && threadIdx.x == FINISHERS + LOADERS) {
            storage.weights_full[0].arrive_expecting(sizeof storage.weights);
            bulk_load(storage.weights, packed, sizeof storage.weights, storage.weights_full[0]);
        }
        __syncwarp();
        convolution.multiply(threadIdx.x % WARPGROUP_SIZE);
    } else {
        if constexpr (MULTIPLIER_REGISTERS > OTHER_REGISTERS)
            warpgroup_shrink_registers<OTHER_REGISTERS>();
        const fused::Functors region{FUSED_ARGUMENTS};
        if (first_thread < FINISHERS)
            convolution.finish(region, partials, threadIdx.x);
        else if (first_thread < FINISHERS + PATCH_LOADERS)
            convolution.load_patches(region, first_thread - FINISHERS);
        else if (elect_one())
            convolution.load_weights();
    }
}
