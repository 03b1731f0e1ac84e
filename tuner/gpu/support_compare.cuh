// How a variant's output is held beside the answer.
#pragma once
#include <support_elements.cuh>

// Times the bound, how far one element may be off beside its own size and its row's, and one row beside its size.
// Honest rounding stays within about six deviations in a billion elements; a wrong element is off by its whole size.
constexpr double ELEMENT_ALLOWANCE = 10, ROW_ALLOWANCE = 3;
// Or times a plain evaluation's deviation there, which a few runs only estimate.
constexpr double ELEMENT_DEVIATIONS = 16, ROW_DEVIATIONS = 8;
// An element is held to its own terms if they are this many times smaller than its row's.
constexpr double SMALL_TERMS = 100;
// Longer rows are judged in pieces, and shorter ones not as rows.
constexpr Word LONGEST_ROW = 256, SHORTEST_ROW = 16;

struct Comparison {
    SupportArray actual, expected;
    SupportCriteria criteria;

    __device__ double deviation(Word index) const {
        return criteria.deviations ? criteria.deviation_scale * ((const float *)criteria.deviations)[index] : 0;
    }

    // An operator's real result may be rounded to the nearest integer, and where it is whole it must be met. A kernel's
    // integer may be off only where that kernel wavers itself, as an argmax does at a near-tie. A stress set may
    // drive an unsigned output below zero, where it has no right value.
    __device__ bool integer_holds(Word index, Word bits) const {
        double wanted = load(expected, index), error = fabs(value_of(actual.type, bits) - wanted);
        double allowed = ELEMENT_DEVIATIONS * deviation(index);
        if (!is_finite(wanted) || (criteria.is_stress && wanted < criteria.lowest))
            return true;
        if (is_integer(expected.type))
            return (actual.type == expected.type ? bits == load_bits(expected, index) : error == 0) || error < allowed;
        return wanted == floor(wanted) ? error == 0 : error <= 0.5 + allowed;
    }

    // Where an input was not finite, any way of saying so will do, but for an infinity of the wrong sign.
    // Conversions to fp8 saturate.
    __device__ bool agrees_with_not_finite(double value, double wanted) const {
        bool is_saturated = actual.type >= F8E4M3 && fabs(value) == criteria.largest;
        bool same_infinity = (is_saturated || !is_finite(value)) && value * wanted > 0;
        return same_infinity ||
               (criteria.any_not_finite && (value != value || (wanted != wanted && !is_finite(value))));
    }

    // Brings a piece of a row into L1 with loads that are all in flight at once, where the loops over it would wait for
    // one after another. The result only keeps them alive.
    __device__ unsigned fetch(Word start, Word end) const {
        const unsigned last = end - start - 1, lane = threadIdx.x % 32;
        const auto byte_of = [&](Word address, int bytes, unsigned offset) {
            return *(const unsigned char *)(address + (start + min(offset, last)) * bytes);
        };
        return byte_of(expected.address, bytes_of(expected.type), 8 * lane) ^
               byte_of(expected.address, bytes_of(expected.type), 8 * lane + 4) ^
               byte_of(actual.address, bytes_of(actual.type), 8 * lane) ^
               (criteria.deviations ? byte_of(criteria.deviations, sizeof(float), 8 * lane) : 0);
    }

    // The size that errors in a row are judged beside. A row whose few large elements hide the rest, or that is mostly
    // zero, says little of the terms behind it; and one may be small because large terms cancel.
    __device__ double row_scale(Word start, Word end, bool *is_own) const {
        double squares = 0, magnitudes = 0, deviation_squares = 0, length = end - start;
        for (Word i = start + threadIdx.x % 32; i < end; i += 32) {
            double wanted = load(expected, i), spread = deviation(i);
            if (is_finite(wanted)) {
                squares += wanted * wanted;
                magnitudes += fabs(wanted);
                deviation_squares += spread * spread;
            }
        }
        squares = warp_sum(squares), magnitudes = warp_sum(magnitudes);
        double own = sqrt(squares / length), terms = sqrt(warp_sum(deviation_squares) / length) / criteria.unit;
        *is_own = criteria.by_row && squares > 0 && magnitudes * magnitudes >= fmax(8.0, length / 16) * squares;
        return fmax(own, *is_own ? fmin(terms, criteria.root_mean_square) : criteria.root_mean_square);
    }
};

// A warp takes a row at a time. Elements that a plain evaluation gets far worse than the others are held to that alone,
// and are left out of the sums. A faulty element is also unwritten if it still holds the poison.
__device__ __forceinline__ void compare(SupportArray actual, SupportArray expected, SupportCriteria criteria,
                                        SupportFindings *findings) {
    criteria.by_row &= criteria.row_length >= SHORTEST_ROW;
    const Comparison comparison = {actual, expected, criteria};
    const Word length = criteria.row_length < SHORTEST_ROW ? actual.count : criteria.row_length;
    const Word pieces = (length + LONGEST_ROW - 1) / LONGEST_ROW, piece_length = (length + pieces - 1) / pieces;
    const double small_terms = SMALL_TERMS / criteria.unit;
    Faults faults, faulty_rows;
    Word unwritten = 0;
    double squares = 0, deviation_squares = 0, drift = 0, drift_squares = 0;
    FOR_EACH(item, actual.count / length * pieces * 32) {
        const Word row = item / 32 / pieces, start = row * length + item / 32 % pieces * piece_length;
        const Word end = min(start + piece_length, (row + 1) * length);
        // Poison has 16 bits, but the compiler does not know that.
        unwritten += comparison.fetch(start, end) & criteria.poison >> 16;
        bool is_own = false;
        const double scale = is_integer(actual.type) ? 0 : comparison.row_scale(start, end, &is_own);
        double row_squares = 0, row_deviation_squares = 0, row_drift = 0;
        for (Word i = start + item % 32; i < end; i += 32) {
            const Word bits = load_bits(actual, i);
            const double value = value_of(actual.type, bits), wanted = load(expected, i);
            const double deviation = comparison.deviation(i), size = fabs(wanted);
            bool holds = !is_finite(deviation);
            if (is_integer(actual.type)) {
                holds = comparison.integer_holds(i, bits);
            } else if (!(size <= criteria.largest)) {
                holds = comparison.agrees_with_not_finite(value, wanted);
            } else if (!holds) {
                double error = fabs(value - wanted), beside = scale;
                const double forgiven = criteria.least + criteria.relative_allowance * size;
                error = error <= forgiven ? 0 : error - forgiven;
                // While its terms are not known, they are taken to be no larger than itself.
                if (criteria.by_element && size > 0 && (deviation > 0 || !criteria.deviations))
                    beside = fmin(beside, small_terms * deviation);
                holds =
                    error <= fmax(ELEMENT_ALLOWANCE * criteria.bound * (size + beside), ELEMENT_DEVIATIONS * deviation);
                if (deviation <= ELEMENT_DEVIATIONS * criteria.typical_deviation * (size + scale)) {
                    row_squares += error * error;
                    row_deviation_squares += deviation * deviation;
                    if (bytes_of(actual.type) == 2)
                        row_drift += (value - value_of(actual.type, bits_of(actual.type, wanted))) * wanted;
                }
            }
            if (!holds) {
                faults.note(i);
                unwritten += bits == poisoned_bits(criteria.poison, actual.type);
            }
        }
        row_squares = warp_sum(row_squares), row_deviation_squares = warp_sum(row_deviation_squares);
        row_drift = warp_sum(row_drift);
        if (item % 32)
            continue;
        double allowed = fmax(ROW_ALLOWANCE * criteria.bound * scale * sqrt(double(end - start)),
                              ROW_DEVIATIONS * sqrt(row_deviation_squares));
        if (is_own && sqrt(row_squares) > allowed)
            faulty_rows.note(start);
        squares += row_squares, deviation_squares += row_deviation_squares;
        drift += row_drift, drift_squares += row_drift * row_drift;
    }
    faults.report(&findings->faulty_count, &findings->first_faulty_inverted);
    faulty_rows.report(&findings->faulty_row_count, &findings->first_faulty_row_inverted);
    add_up(&findings->unwritten_count, unwritten);
    add_up(&findings->squares, squares);
    add_up(&findings->deviation_squares, deviation_squares);
    add_up(&findings->drift, drift);
    add_up(&findings->drift_squares, drift_squares);
}
