// A convolution on wgmma, from and to PyTorch's layout, after pack_filters.cuh. For each chunk of input channels and
// each pass, a block loads a patch of the input once, and multiplies it by the weights of every tap. Several blocks
// share an SM, so that the loads and stores of one overlap the products of another.
//
//   MOST_SLABS      of one warpgroup in a pass
//   STAGES          2, or 1 if no job has more steps
//   LOADS_FIRST     the next patch is asked for before the products start, which suits values that need no arithmetic
//   BLOCKS_PER_SM   caps the registers
//   SHARED_BYTES    the dynamic shared memory of the launch
#pragma once

#include "common/tma.cuh"
#include "common/wgmma.cuh"
#include "templates/conv/patch.cuh"
#include "templates/conv/sums.cuh"

struct alignas(128) Stage {
    TapWeights weights[WARPGROUPS][MOST_SLABS];
    Patch patch;
};

struct Storage {
    union {
        Stage stages[STAGES];
        StagedSums sums;
    };
    Mbarrier full[STAGES]; // waits for the weights
};
static_assert(sizeof(Storage) <= SHARED_BYTES);

// A chunk of input channels, and a pass over it.
struct Step {
    int chunk, pass;

    __device__ __forceinline__ Step next(const Phase &phase) const {
        return pass + 1 < phase.passes ? Step{chunk, pass + 1} : Step{chunk + 1, 0};
    }

    __device__ __forceinline__ const Pass &pass_of(const Job &job, int warpgroup) const {
        return PASSES[job.phase_of(warpgroup).first_pass + pass];
    }
};

__device__ __forceinline__ void request_weights(Stage &stage, Mbarrier &full, const TapWeights *packed, const Job &job,
                                                const Step &step) {
    full.arrive_expecting((step.pass_of(job, 0).slabs + (WARPGROUPS - 1) * step.pass_of(job, 1).slabs) *
                          sizeof(TapWeights));
#pragma unroll
    for (int warpgroup = 0; warpgroup < WARPGROUPS; ++warpgroup) {
        const Pass &pass = step.pass_of(job, warpgroup);
        const i64 first = weights_index(job.group, job.first_filter(warpgroup) / FILTERS, step.chunk, pass.first_slab);
        if (pass.slabs > 0)
            bulk_load(stage.weights[warpgroup], packed + first, pass.slabs * sizeof(TapWeights), full);
    }
}

// Starts a pass's products of one part of the weights with one part of the patch.
__device__ __forceinline__ void start_products(float (&sums)[POSITIONS / 2], const Stage &stage, int warpgroup,
                                               const Pass &pass, int weight_part, int patch_part, bool accumulate) {
    constexpr u32 VECTOR_BYTES = sizeof(Patch::vectors[0][0]);
    const u64 weights = wgmma_descriptor<16>(&stage.weights[warpgroup][0][0][weight_part], 256, 128);
    const u64 patch = wgmma_descriptor<16>(stage.patch.vectors[patch_part], 128, HALVED ? 0 : VECTOR_BYTES);
#pragma unroll 1
    for (int slab = 0; slab < pass.slabs; ++slab) {
        const u32 shift = SLAB_SHIFTS[pass.first_slab + slab];
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < DEPTH; ++i)
            wgmma<TYPE>(sums, weights + wgmma_offset(slab * sizeof(TapWeights) + i * PARTS * sizeof(Slab)),
                        patch + (shift + wgmma_offset(2 * i * VECTOR_BYTES)), accumulate || slab > 0 || i > 0);
        wgmma_commit();
    }
}

struct Convolution {
    Storage &storage;
    const TapWeights *packed;
    const RowScale *scales;
    Notes *notes;
    u32 *redo_list;
    float *partials;
    int images;
    const fused::Functors region;
    RingPosition<STAGES> next;

    __device__ __forceinline__ void multiply(float (&sums)[POSITIONS / 2], const Job &job, int warpgroup,
                                             Range &range) {
        constexpr int SHARE = ceil_div(CHUNKS, SLICES), HIGH = 0, LOW = PARTS - 1;
        const Phase &phase = job.phase_of(0);
        const int end = phase.passes > 0 ? min(CHUNKS, (job.slice + 1) * SHARE) : 0;
        const float scale = SCALED ? notes->input_scale : 1.0f;
        PatchShare share;
        const auto request = [&](const Step &step) {
            if (threadIdx.x == 0)
                request_weights(storage.stages[next.stage], storage.full[next.stage], packed, job, step);
            if constexpr (LOADS_FIRST)
                share.fetch(region, job, step.pass_of(job, 0), step.chunk, images);
        };
        const auto deliver = [&](const Step &step) {
            if constexpr (!LOADS_FIRST)
                share.fetch(region, job, step.pass_of(job, 0), step.chunk, images);
            share.store(storage.stages[next.stage].patch, step.chunk, scale, range);
            fence_async_proxy();
        };
        Step step{job.slice * SHARE, 0};
        if (step.chunk < end)
            request(step), deliver(step);
        wgmma_pin(sums);
#pragma unroll 1
        while (step.chunk < end) {
            __syncthreads(); // this step's patch is whole, and the last one's stage is free
            const RingPosition<STAGES> now = next;
            const Stage &stage = storage.stages[now.stage];
            const Pass &pass = step.pass_of(job, warpgroup);
            next.advance();
            step = step.next(phase);
            if (STAGES > 1 && step.chunk < end)
                request(step);
            storage.full[now.stage].wait(now.parity);
            // The tensor cores truncate their sums. For fp32 accuracy each step starts from zero, small terms first.
            float step_sums[POSITIONS / 2];
            if constexpr (PARTS == 2) {
                start_products(step_sums, stage, warpgroup, pass, LOW, HIGH, false);
                start_products(step_sums, stage, warpgroup, pass, HIGH, LOW, true);
            }
            start_products(PARTS == 2 ? step_sums : sums, stage, warpgroup, pass, HIGH, HIGH, true);
            if (STAGES > 1 && step.chunk < end)
                deliver(step);
            wgmma_wait<0>();
            wgmma_pin(PARTS == 2 ? step_sums : sums);
#pragma unroll
            for (int i = 0; i < POSITIONS / 2 && PARTS == 2; ++i)
                sums[i] += pass.slabs > 0 ? step_sums[i] : 0.0f;
        }
    }

    __device__ __forceinline__ void run(u32 index) {
        const Job job(index);
        const int warpgroup = WARPGROUPS > 1 ? warp_index() / 4 : 0;
        float sums[POSITIONS / 2] = {};
        Range range;
        multiply(sums, job, warpgroup, range);
        __syncthreads();
#if SCALED
        const RowScale *of_group = scales + job.group * FILTER_BLOCKS * FILTERS,
                       *own = of_group + job.first_filter(warpgroup);
        storage.sums.put(warpgroup, sums, own, notes->input_inverse);
        // Nearly always, the scales have fitted every value.
        const bool overflows = range.overflows(*notes);
        if (__syncthreads_or(overflows || range.underflows(*notes) || own[threadIdx.x % FILTERS].least_sum > 0.0f) &&
            __syncthreads_or(overflows || storage.sums.finds_underflow(job, images, of_group, notes->input_inverse))) {
            if (threadIdx.x == 0)
                redo_list[atomicAdd(&notes->redo_count, 1)] = index;
            return;
        }
#else
        storage.sums.put(warpgroup, sums, nullptr, 1.0f);
        __syncthreads();
#endif
        storage.sums.finish(region, job, images, partials);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    conv_patches(const void *packed, const RowScale *scales, Notes *notes, u32 *redo_list, float *partials, int images,
                 FUSED_PARAMETERS) {
    extern __shared__ __align__(128) u8 shared[];
    Storage &storage = *reinterpret_cast<Storage *>(shared);
    Convolution convolution{
        storage,          static_cast<const TapWeights *>(packed), scales, notes, redo_list, partials, images,
        {FUSED_ARGUMENTS}};
    if (threadIdx.x == 0) {
        for (int stage = 0; stage < STAGES; ++stage)
            storage.full[stage].init(1);
        mbarrier_publish();
    }
    start_next_launch();
    __syncthreads();
    wait_for_previous_launch();
#if REDO
#pragma unroll 1
    for (u32 place = blockIdx.x; place < notes->redo_count; place += gridDim.x) {
        convolution.run(redo_list[place]);
        fence_async_proxy();
        __syncthreads();
    }
#else
    convolution.run(blockIdx.x);
#endif
}
