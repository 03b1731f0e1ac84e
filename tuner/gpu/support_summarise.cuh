// The support kernels that measure a reference's answer and its plain evaluations.
#pragma once
#include <support_elements.cuh>

// Sums are over the finite elements. Of the others, the faulty are NaN, or any unless infinities are meant; and the
// unwritten are those that still have every bit set. The array is copied on the way, unless `copy` is 0.
extern "C" __global__ void tunefork_summarise(SupportArray array, Word copy, int infinity_is_meant,
                                              SupportFindings *findings) {
    Faults faults;
    Word checksum = 0, differing = 0, unwritten = 0, infinite = 0;
    double squares = 0, magnitudes = 0, largest = 0, first = load(array, 0);
    FOR_EACH(i, array.count) {
        Word bits = load_bits(array, i);
        if (copy)
            store_bits({copy, array.count, array.type}, i, bits);
        checksum += mix(bits + i * 0x9E3779B97F4A7C15ull);
        double value = value_of(array.type, bits);
        differing += value != first;
        if (is_finite(value)) {
            squares += value * value;
            magnitudes += fabs(value);
            largest = fmax(largest, fabs(value));
            continue;
        }
        infinite++;
        unwritten += bits == poisoned_bits(0xFFFF, array.type);
        if (value != value || !infinity_is_meant)
            faults.note(i);
    }
    faults.report(&findings->faulty_count, &findings->first_faulty_inverted);
    add_up(&findings->checksum, checksum);
    add_up(&findings->differing_count, differing);
    add_up(&findings->unwritten_count, unwritten);
    add_up(&findings->infinite_count, infinite);
    add_up(&findings->squares, squares);
    add_up(&findings->magnitudes, magnitudes);
    atomicMax(&findings->largest_bits, Word(__double_as_longlong(largest)));
}

// Adds one run to each element's deviation, which is kept as the root of a sum of squares. With `first` 0, the run is
// of a reference that rounded. Otherwise it is one of two with opposite nudges, the first of which is only kept there:
// their sum leaves the kernel's own rounding, and their difference tells what rounding its inputs would do. `sum_error`
// is relative, and for what adding up many terms would.
extern "C" __global__ void tunefork_deviate(SupportArray run, SupportArray expected, float *deviations, float *first,
                                            int is_first, double slope_weight, double sum_error) {
    FOR_EACH(i, run.count) {
        double wanted = load(expected, i), change = is_finite(wanted) ? load(run, i) - wanted : 0;
        if (is_first) {
            first[i] = change;
            continue;
        }
        double squares = change * change;
        if (first) {
            double sum = first[i] + change, slope = slope_weight * (first[i] - change) / 2;
            squares = sum * sum / 6 + slope * slope + (is_finite(wanted) ? sum_error * wanted * sum_error * wanted : 0);
        }
        double total = sqrt(squares + double(deviations[i]) * deviations[i]);
        deviations[i] = total == total ? float(total) : __uint_as_float(0x7F800000);
    }
}

// Takes in a run whose roundings were `gain` times as large. Where it moved an element in proportion, that says little
// more than is known. Where it moved one far more, a step is within reach of real roundings, and it counts as if one
// run in 16 had taken that step.
extern "C" __global__ void tunefork_find_steps(SupportArray run, SupportArray expected, float *deviations, double scale,
                                               double gain) {
    FOR_EACH(i, run.count) {
        const double change = fabs(load(run, i) - load(expected, i)), known = scale * deviations[i];
        const double deviation = change / (change > 8 * gain * known ? 4 : 2 * gain);
        if (is_finite(change) && deviation > known)
            deviations[i] = deviation / scale;
    }
}

extern "C" __global__ void tunefork_peek(SupportArray actual, SupportArray expected, Word index,
                                         SupportFindings *findings) {
    FOR_EACH(i, 1) {
        findings->value = load(actual, index);
        findings->expected = load(expected, index);
    }
}
