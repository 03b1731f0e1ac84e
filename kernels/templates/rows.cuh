// Changes each element by a statistic of its line. A thread's last batch waits in registers for the statistic. The
// others wait in shared memory if CACHED, or are loaded again, the latest first since that is the likeliest to be in
// L2.
//
//   FORM   Softmax, LogSoftmax, or Generated for the functors `term` and `apply`
#pragma once

#include "common/opaque.cuh"
#include "templates/batches.cuh"
#include "templates/statistics.cuh"

template <class Statistic> struct Generated {
    Term result, mean;

    static __device__ __forceinline__ Generated of(const Statistic &statistic) {
#if WITH_MEAN
        return {result_of(statistic), statistic.mean()};
#else
        return {result_of(statistic), 0};
#endif
    }
};

using Form = FORM<Statistic>;
using Vector = fused::Pack<Term, WIDTH>;

// The generated functors take one element, since the lanes of a vector may be in different lines.
struct Row {
    const fused::Functors &region;
    const Team &team;

    __device__ __forceinline__ Term term_of(Term x, Index position, int own) const {
        Term term[1] = {x};
#if IS_GENERATED
        region.term(team.outer, position, team.inner + own, {x}, term);
#endif
        return term[0];
    }

    template <bool IsLast>
    __device__ __forceinline__ void add(const Batch<IsLast> &batch, Statistic (&statistics)[OWN]) const {
        batch.add_to(statistics, [&](Term x, Index position, int own) { return term_of(x, position, own); });
    }

    __device__ __forceinline__ Term applied(const Form &form, Term x, Index position, int own) const {
#if IS_GENERATED
        Term value[1];
        region.apply(team.outer, position, team.inner + own, {x}, form.result,
#if WITH_MEAN
                     form.mean,
#endif
                     value);
        return value[0];
#else
        return form(x);
#endif
    }

    template <bool IsLast> __device__ __forceinline__ void write(Batch<IsLast> &batch, const Form (&forms)[OWN]) const {
        if constexpr (sizeof batch.first == sizeof(u32))
            make_opaque(batch.first); // or the offset of every load is kept for the store
#pragma unroll
        for (int vector = 0; vector < batch.COUNT; ++vector) {
            Term(&values)[WIDTH] = batch.values[vector];
#pragma unroll
            for (int i = 0; i < WIDTH; ++i)
                values[i] = applied(forms[i / RUN], values[i], batch.position(vector) + i % RUN, i / RUN);
            region.finish(team.outer, batch.position(vector), team.inner, values);
        }
#pragma unroll
        for (int vector = 0; vector < batch.COUNT; ++vector) {
            if (team.is_real && batch.has(vector))
                region.store(team.outer, batch.position(vector), team.inner, batch.values[vector]);
        }
    }
};

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) rows(long long lines, u64 *slots, FUSED_PARAMETERS) {
    extern __shared__ uint4 cache[];
    const fused::Functors region{FUSED_ARGUMENTS};
    const auto kept = [&](int turn, int vector) {
        return reinterpret_cast<Vector *>(cache) + (turn * UNROLL + vector) * BLOCK + threadIdx.x;
    };
    for_each_tile(lines, [&](const Team &team) {
        const Row row{region, team};
        Statistic statistics[OWN];
#pragma unroll
        for (Statistic &statistic : statistics)
            statistic = Statistic::empty();
#pragma unroll 1
        for (int turn = 0; turn < TURNS - 1; ++turn) {
            Batch<false> batch(team, turn);
            batch.load(region, team);
#pragma unroll
            for (int vector = 0; CACHED && vector < UNROLL; ++vector)
                *kept(turn, vector) = bits_as<Vector>(batch.values[vector]);
            row.add(batch, statistics);
        }
        Batch<true> last(team, TURNS - 1);
        last.load(region, team);
#if PEELED
        Edge edge(region, team);
        edge.add_to(statistics[0], row.term_of(edge.value[0], edge.position, 0));
#endif
        row.add(last, statistics);
        team.merge<PARTS>(statistics, slots);

        Form forms[OWN];
#pragma unroll
        for (int own = 0; own < OWN; ++own)
            forms[own] = Form::of(statistics[own]);
        row.write(last, forms);
#if PEELED
        edge.value[0] = row.applied(forms[0], edge.value[0], edge.position, 0);
        edge.write(region, team);
#endif
#pragma unroll 1
        for (int turn = TURNS - 2; turn >= 0; --turn) {
            Batch<false> batch(team, turn);
            if (!CACHED)
                batch.load(region, team);
#pragma unroll
            for (int vector = 0; CACHED && vector < UNROLL; ++vector) {
                const Vector values = *kept(turn, vector);
                memcpy(batch.values[vector], &values, sizeof values);
            }
            row.write(batch, forms);
        }
    });
}
