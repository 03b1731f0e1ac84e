// The stages of finisher.cuh that take lines which lie whole in a box: all channels at one place, or a row.
#pragma once

#include "templates/conv/box.cuh"
#include "templates/lanes.cuh"
#include "templates/statistics.cuh"

namespace finishing {

// A layer norm's, beside Softmax and LogSoftmax. Epsilon is given by its bits.
template <u32 Epsilon> struct Standardised {
    float mean, scale;

    static __device__ __forceinline__ Standardised of(const Moments &moments) {
        return {moments.mean(), rsqrtf(moments.squares / moments.weight + __uint_as_float(Epsilon))};
    }

    __device__ __forceinline__ float operator()(float x) const {
        return (x - mean) * scale;
    }
};

template <class State, class View> __device__ __forceinline__ State over_channels(const View &view, const Place &at) {
    constexpr u32 BATCH = 16 / WIDTH, WHOLE = VECTORS / BATCH * BATCH;
    State state = State::empty();
    const auto add = [&](u32 first, u32 count) {
        Vector vectors[BATCH] = {};
        float terms[BATCH * WIDTH];
#pragma unroll
        for (u32 i = 0; i < BATCH * WIDTH; ++i) {
            if (i % WIDTH == 0 && i / WIDTH < count)
                view(first * WIDTH + i, at, vectors[i / WIDTH]);
            terms[i] = vectors[i / WIDTH][i % WIDTH];
        }
        state.add(terms, count * WIDTH, nullptr);
    };
#pragma unroll 2
    for (u32 first = 0; first != WHOLE; first += BATCH)
        add(first, BATCH);
    if constexpr (WHOLE < VECTORS)
        add(WHOLE, VECTORS - WHOLE);
    return state;
}

// Writes the Statistic of the channels at each place.
template <class G> struct ReduceChannels {
    template <class Box, class View> __device__ __forceinline__ void run(const Box &box, const View &view) {
        box.template share<G::COUNT>([&](u32 item) {
            const Place at = G::place(item), to = G::in_tensor(box.corner, at);
            if (item >= G::COUNT || !G::exists(box.corner, at))
                return;
            float value[1] = {result_of(over_channels<Statistic>(view, at))};
            box.region.finish(box.corner.image, to.z, to.y, to.x, value);
            box.region.store(box.corner.image, to.z, to.y, to.x, value);
        });
    }
};

template <class G, class State, class Form> struct NormaliseChannels {
    Form forms[G::COUNT];

    template <class Box, class View, class Next>
    __device__ __forceinline__ void run(const Box &box, const View &view, Next next) {
        box.team.sync(); // the last box has been read
        box.template share<G::COUNT>([&](u32 item) {
            if (item < G::COUNT)
                forms[item] = Form::of(over_channels<State>(view, G::place(item)));
        });
        box.team.sync();
        next([&](u32 filter, const Place &at, Vector &values) {
            const Form form = forms[G::index(at)];
            view(filter, at, values);
#pragma unroll
            for (float &value : values)
                value = form(value);
        });
    }
};

// Length is that of a whole row, though a later pool may drop its end.
template <class G, u32 Length, class State, class Form> struct NormaliseRows {
    static constexpr u32 ROWS = G::D * G::H, ITEMS = VECTORS * ROWS, BATCH = 8;

    static __host__ __device__ constexpr u32 lanes_up_to(u32 most) {
        return most == 1 || (Length % most == 0 && Length / most >= 2 * BATCH && ITEMS * most <= FINISHERS)
                   ? most
                   : lanes_up_to(most / 2);
    }

    fused::Pack<Form, WIDTH> forms[ITEMS];

    template <u32 Lanes, class View>
    static __device__ __forceinline__ void gather(const View &view, u32 row, u32 lane, State (&states)[WIDTH]) {
        constexpr u32 STEPS = Length / Lanes, WHOLE = STEPS / BATCH * BATCH;
        const auto add = [&](u32 first, u32 count) {
            float terms[WIDTH][BATCH] = {};
#pragma unroll
            for (u32 step = 0; step < count; ++step) {
                // Rows may start in the same bank, so each is taken from another column on.
                const u32 turned = first + step + row % STEPS;
                Vector values;
                view(row / ROWS * WIDTH, {row % ROWS / G::H, row % G::H, min(turned, turned - STEPS) * Lanes + lane},
                     values);
#pragma unroll
                for (u32 i = 0; i < WIDTH; ++i)
                    terms[i][step] = values[i];
            }
#pragma unroll
            for (u32 i = 0; i < WIDTH; ++i)
                states[i].add(terms[i], count, nullptr);
        };
#pragma unroll
        for (State &state : states)
            state = State::empty();
#pragma unroll 1
        for (u32 first = 0; first != WHOLE; first += BATCH)
            add(first, BATCH);
        if constexpr (WHOLE < STEPS)
            add(WHOLE, STEPS - WHOLE);
#pragma unroll
        for (State &state : states)
            merge_lanes<Lanes>(state);
    }

    template <class Box, class View, class Next>
    __device__ __forceinline__ void run(const Box &box, const View &view, Next next) {
        constexpr u32 LANES = lanes_up_to(WARP_SIZE);
        box.team.sync(); // the last box has been read
        box.template share<ITEMS * LANES>([&](u32 item) {
            State states[WIDTH];
            gather<LANES>(view, min(item / LANES, ITEMS - 1), item % LANES, states);
#pragma unroll
            for (u32 i = 0; i < WIDTH && item % LANES == 0 && item / LANES < ITEMS; ++i)
                forms[item / LANES].at[i] = Form::of(states[i]);
        });
        box.team.sync();
        next([&](u32 filter, const Place &at, Vector &values) {
            const fused::Pack<Form, WIDTH> own = forms[filter / WIDTH * ROWS + at.z * G::H + at.y];
            view(filter, at, values);
#pragma unroll
            for (u32 i = 0; i < WIDTH; ++i)
                values[i] = own.at[i](values[i]);
        });
    }
};

} // namespace finishing
