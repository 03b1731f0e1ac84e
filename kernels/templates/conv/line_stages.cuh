// The stages of finisher.cuh that take lines which lie whole in a box: all channels at one place, or a row.
#pragma once

#include "common/warp.cuh"
#include "templates/conv/box.cuh"
#include "templates/lanes.cuh"
#include "templates/statistics.cuh"

namespace finishing {

// Calls use(place's index, State of its channels) in one thread for each place. Where the places would leave half of
// the threads idle, the two halves of a warp take four channels each by turns.
template <class G, class State, class Box, class View, class Use>
__device__ __forceinline__ void over_channels(const Box &box, const View &view, Use use) {
    constexpr u32 HALVES = 2 * G::COUNT <= FINISHERS && OUTPUTS >= 32 ? 2 : 1, RUN = HALVES > 1 ? 4 / WIDTH : 1;
    constexpr u32 PLACES = WARP_SIZE / HALVES, BATCH = 16 / WIDTH, ALL = OUTPUTS / WIDTH;
    constexpr u32 OWN = ALL / (HALVES * RUN) * RUN, WHOLE = OWN / BATCH * BATCH;
    box.template share<ceil_div(G::COUNT, PLACES) * WARP_SIZE>([&](u32 item) {
        const u32 index = item / WARP_SIZE * PLACES + item % PLACES, half = item / PLACES % HALVES;
        const Place at = G::place(min(index, G::COUNT - 1));
        State state = State::empty();
        const auto add = [&](u32 first, u32 count, u32 run) {
            Vector vectors[BATCH] = {};
            float terms[BATCH * WIDTH];
#pragma unroll
            for (u32 i = 0; i < BATCH * WIDTH; ++i) {
                if (i % WIDTH == 0 && i / WIDTH < count)
                    view(((first + i / WIDTH / run * run) * HALVES + half * run + i / WIDTH % run) * WIDTH, at,
                         vectors[i / WIDTH]);
                terms[i] = vectors[i / WIDTH][i % WIDTH];
            }
            state.add(terms, count * WIDTH, nullptr);
        };
#pragma unroll 2
        for (u32 first = 0; first != WHOLE; first += BATCH)
            add(first, BATCH, RUN);
        if constexpr (WHOLE < OWN)
            add(WHOLE, OWN - WHOLE, RUN);
        if (OWN * HALVES < ALL && half == 0)
            add(OWN, ALL - OWN * HALVES, BATCH);
        merge_lanes<HALVES, PLACES>(state);
        if (half == 0 && index < G::COUNT)
            use(index, state);
    });
}

// Writes the Statistic of the channels at each place.
template <class G> struct ReduceChannels {
    template <class Box, class View> __device__ __forceinline__ void run(const Box &box, const View &view) {
        over_channels<G, Statistic>(box, view, [&](u32 index, const Statistic &statistic) {
            const Place at = G::place(index), to = G::in_tensor(box.corner, at);
            if (!G::exists(box.corner, at))
                return;
            float value[1] = {result_of(statistic)};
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
        over_channels<G, State>(box, view, [&](u32 index, const State &state) { forms[index] = Form::of(state); });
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

// What one of Lanes lanes knows of a row. All of them call, with as many terms.
template <class State, u32 Lanes> struct RowShare {
    State state = State::empty();

    template <int N> __device__ __forceinline__ void add(const float (&terms)[N], u32 count, bool) {
        state.add(terms, count, nullptr);
    }

    __device__ __forceinline__ State whole(u32) {
        merge_lanes<Lanes>(state);
        return state;
    }
};

// Distances are from the mean of the lanes' first batches, which are a good share of the row.
template <u32 Lanes> struct RowShare<Moments, Lanes> {
    float centre = 0.0f, excess = 0.0f, squares = 0.0f;

    template <int N> __device__ __forceinline__ void add(const float (&terms)[N], u32 count, bool is_first) {
        if (is_first) {
#pragma unroll
            for (u32 i = 0; i < count; ++i)
                centre += terms[i];
            centre = warp_sum<Lanes>(centre) * (1.0f / (Lanes * count));
        }
#pragma unroll
        for (u32 i = 0; i < count; ++i) {
            const float distance = terms[i] - centre;
            excess += distance, squares += distance * distance;
        }
    }

    __device__ __forceinline__ Moments whole(u32 length) const {
        const float sum = warp_sum<Lanes>(excess), offset = sum * (1.0f / length);
        return {float(length), centre, offset, larger(warp_sum<Lanes>(squares) - sum * offset, 0.0f)};
    }
};

// Length is that of a whole row, though a later pool may drop its end.
template <class G, u32 Length, class State, class Form> struct NormaliseRows {
    static constexpr u32 ROWS = G::D * G::H, ITEMS = VECTORS * ROWS, BATCH = 8;

    static __host__ __device__ constexpr u32 lanes_up_to(u32 most) {
        return most == 1 || (Length % most == 0 && Length / most >= BATCH && ITEMS * most <= FINISHERS)
                   ? most
                   : lanes_up_to(most / 2);
    }

    fused::Pack<Form, WIDTH> forms[ITEMS];

    template <u32 Lanes, class View>
    static __device__ __forceinline__ void gather(const View &view, u32 row, u32 lane, State (&states)[WIDTH]) {
        constexpr u32 STEPS = Length / Lanes;
        RowShare<State, Lanes> shares[WIDTH];
        const auto add = [&](u32 first, u32 count, bool is_first) {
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
                shares[i].add(terms[i], count, is_first);
        };
        add(0, STEPS < BATCH ? STEPS : BATCH, true);
#pragma unroll 1
        for (u32 first = BATCH; first < STEPS / BATCH * BATCH; first += BATCH)
            add(first, BATCH, false);
        if constexpr (STEPS > BATCH && STEPS % BATCH > 0)
            add(STEPS / BATCH * BATCH, STEPS % BATCH, false);
#pragma unroll
        for (u32 i = 0; i < WIDTH; ++i)
            states[i] = shares[i].whole(Length);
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
