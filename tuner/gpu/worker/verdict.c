#include "gpu/worker/verdict.h"

#include <math.h>

#include "gpu/worker/deviation.h"

/* Times a plain evaluation's error. That of a few elements is a matter of luck, so they get more. */
static const double PLAIN_ALLOWANCE = 4, FEW_PLAIN_ALLOWANCE = 8;
enum { FEW_ELEMENTS = 64 };
/* Classes whose bound is below this keep small elements right by themselves, and let no output drift. */
static const double STRICT_BOUND = 1e-4;
/* Of an output's elements: more misses than this are no chance. */
static const double RARE_SHARE = 1e-3;
enum { FRESH_RUNS = 8 };
/* Rounding twice, or a fast tanh, drifts by less than the first; the second is in standard errors. */
static const double HARMLESS_DRIFT = 2e-4, CHANCE_DRIFT = 6;

typedef struct {
    Oracle *oracle;
    const Answer *answer;
    const Tensor *tensor;
    SupportArray actual, expected;
    SupportCriteria criteria;
    SupportFindings found;
    double error, allowed; /* relative */
} Comparison;

static const Summary *summary_of(const Comparison *comparison) {
    return &comparison->answer->summaries[comparison->tensor - comparison->oracle->workspace->problem.tensors];
}

/* Products may be formed by transforms or from scaled parts, whose errors follow an element's neighbours. */
static bool judges_small_elements(const Oracle *oracle, const Drawing *drawing, const Tensor *tensor) {
    const Problem *problem = &oracle->workspace->problem;
    return problem_has_operators(problem) && !problem->has_products && element_is_float(tensor->type) &&
           tensor->bound < STRICT_BOUND &&
           (drawing->stress ? drawing->stress->by_element : oracle_is_decisive(oracle, drawing));
}

static bool is_useless(const Comparison *comparison) {
    const Problem *problem = &comparison->oracle->workspace->problem;
    return !problem->is_region && oracle_is_decisive(comparison->oracle, &comparison->answer->drawing) &&
           deviation_exceeds(problem, comparison->answer, comparison->tensor, USELESS_DEVIATION);
}

static Comparison start_comparison(Oracle *oracle, const Answer *answer, const Tensor *tensor, SupportArray actual) {
    Comparison comparison = {oracle, answer, tensor, actual,
                             .expected = answer_array(answer, &oracle->workspace->problem, tensor)};
    const Summary *summary = summary_of(&comparison);
    ElementRange range = element_range(tensor->type);
    size_t last = tensor->rank - 1;
    while (last && tensor->shape[last] == 1)
        last--;
    comparison.criteria =
        (SupportCriteria){.row_length = (SupportWord)tensor->shape[last],
                          .bound = tensor->bound,
                          .unit = tensor->unit,
                          .least = range.least + tensor->absolute_allowance,
                          .relative_allowance = tensor->relative_allowance,
                          .lowest = range.lowest,
                          .largest = range.highest,
                          .root_mean_square = summary->norm / sqrt(fmax(1, (double)summary->finite_count)),
                          .is_stress = answer->drawing.stress != NULL,
                          .any_not_finite = oracle->workspace->problem.is_region ||
                                            (answer->drawing.stress && answer->drawing.stress->twist >= TWIST_NAN)};
    return comparison;
}

static double plain_allowance(const Tensor *tensor) {
    return tensor->count <= FEW_ELEMENTS ? FEW_PLAIN_ALLOWANCE : PLAIN_ALLOWANCE;
}

static void use_deviations(Comparison *comparison) {
    const Problem *problem = &comparison->oracle->workspace->problem;
    const Summary *summary = summary_of(comparison);
    SupportCriteria *criteria = &comparison->criteria;
    bool is_known = comparison->answer->run_count && !is_useless(comparison);
    criteria->deviations = is_known ? comparison->answer->deviations[comparison->tensor - problem->tensors].address : 0;
    criteria->deviation_scale = summary->deviation_scale;
    criteria->by_element = criteria->by_row && !is_useless(comparison) &&
                           judges_small_elements(comparison->oracle, &comparison->answer->drawing, comparison->tensor);
    criteria->typical_deviation = is_known ? fmin(1, summary->typical_deviation) : 0;
    criteria->bound =
        fmax(comparison->tensor->bound, plain_allowance(comparison->tensor) * criteria->typical_deviation);
}

static bool compare(Comparison *comparison) {
    Gpu *gpu = comparison->oracle->workspace->gpu;
    const SupportFindings *found = &comparison->found;
    double norm = summary_of(comparison)->norm;
    bool is_f32 = comparison->actual.type == ELEMENT_F32 && comparison->expected.type == ELEMENT_F64;
    comparison->found =
        gpu_inspect(gpu, is_f32 ? SUPPORT_COMPARE_F32 : SUPPORT_COMPARE_ANY, comparison->tensor->count,
                    (void *[]){&comparison->actual, &comparison->expected, &comparison->criteria, &gpu->findings});
    double allowed =
        fmax(comparison->tensor->bound * norm, plain_allowance(comparison->tensor) * sqrt(found->deviation_squares));
    comparison->error = found->squares == 0 ? 0 : sqrt(found->squares) / norm;
    comparison->allowed = allowed / norm;
    return !found->faulty_count && !found->faulty_row_count && sqrt(found->squares) <= allowed;
}

static void describe_element(Comparison *comparison, SupportWord index, Text *why) {
    Gpu *gpu = comparison->oracle->workspace->gpu;
    SupportFindings found = gpu_inspect(gpu, SUPPORT_PEEK, 1,
                                        (void *[]){&comparison->actual, &comparison->expected, &index, &gpu->findings});
    int digits = comparison->tensor->type == ELEMENT_F64 ? 17 : 9;
    text_format(why, "%s[%llu] is %.*g, expected %.*g", comparison->tensor->name, index, digits,
                isnan(found.value) ? NAN : found.value, digits, isnan(found.expected) ? NAN : found.expected);
}

static void describe(Comparison *comparison, Text *why) {
    const SupportFindings *found = &comparison->found;
    const Tensor *tensor = comparison->tensor;
    if (found->faulty_count) {
        text_format(why, "%llu of %lld elements of '%s' %s: ",
                    found->unwritten_count ? found->unwritten_count : found->faulty_count, (long long)tensor->count,
                    tensor->name, found->unwritten_count ? "were never written" : "are wrong");
        describe_element(comparison, ~found->first_faulty_inverted, why);
    } else if (comparison->error > comparison->allowed) {
        text_format(why, "the relative error of '%s' is %.2g, above the bound of %.2g", tensor->name, comparison->error,
                    comparison->allowed);
    } else {
        text_format(why, "%llu rows of '%s' are too far off for their own size; the first starts where ",
                    found->faulty_row_count, tensor->name);
        describe_element(comparison, ~found->first_faulty_row_inverted, why);
    }
    if (is_useless(comparison))
        text_format(why, "; but rounding alone spoils '%s' on these inputs, so give them other distributions",
                    tensor->name);
}

/* A 16-bit output's own rounding would hide a dropped term in any one element, but it averages out over all. */
static double drift_of(const Comparison *comparison) {
    const Problem *problem = &comparison->oracle->workspace->problem;
    const Tensor *tensor = comparison->tensor;
    double squares = pow(summary_of(comparison)->norm, 2), drift = comparison->found.drift;
    bool is_judged = element_is_float(tensor->type) && element_bytes(tensor->type) == 2 &&
                     !tensor_has_allowance(tensor) && problem->tolerance < STRICT_BOUND &&
                     oracle_is_decisive(comparison->oracle, &comparison->answer->drawing);
    return is_judged && fabs(drift) > HARMLESS_DRIFT * squares + CHANCE_DRIFT * sqrt(comparison->found.drift_squares)
               ? drift / squares
               : 0;
}

/* Some misses no deviation foretells, as where GELU's dip is far narrower than a product's error, and is hit by chance.
 * Then a further plain evaluation fails the comparison too, and a variant may do about as badly. */
static bool misses_as_plain_runs_do(const Comparison *comparison) {
    Oracle *oracle = comparison->oracle;
    const Tensor *tensor = comparison->tensor;
    const SupportFindings *found = &comparison->found;
    const StressSet *stress = comparison->answer->drawing.stress;
    double misses = (double)(found->faulty_count + found->faulty_row_count);
    if (!comparison->answer->magnified_count || !element_is_float(tensor->type) || found->unwritten_count ||
        (stress && stress->twist >= TWIST_NAN) || misses > PLAIN_ALLOWANCE + RARE_SHARE * (double)tensor->count ||
        gpu_summarise(oracle->workspace->gpu, comparison->actual, 0, false).infinite_count)
        return false;
    for (uint64_t number = 0; number < FRESH_RUNS; number++) {
        Comparison plain = *comparison;
        plain.actual =
            answer_array(deviation_run_afresh(oracle, comparison->answer, number), &oracle->workspace->problem, tensor);
        if (!compare(&plain) && isfinite(plain.error) &&
            misses <= PLAIN_ALLOWANCE * (double)(1 + plain.found.faulty_count + plain.found.faulty_row_count) &&
            comparison->error <= fmax(comparison->allowed, PLAIN_ALLOWANCE * plain.error))
            return true;
    }
    return false;
}

/* Most variants are within the class's bound, and cost no plain evaluation. */
bool verdict_on_output(Oracle *oracle, Answer *answer, const Tensor *tensor, unsigned poison, Verdict *verdict,
                       Text *why) {
    Comparison comparison = start_comparison(oracle, answer, tensor, workspace_array(oracle->workspace, tensor));
    comparison.criteria.poison = poison;
    comparison.criteria.by_row = deviation_is_knowable(oracle, answer);
    do {
        use_deviations(&comparison);
        if (compare(&comparison)) {
            *verdict = (Verdict){comparison.error, drift_of(&comparison)};
            return true;
        }
    } while (deviation_refine(oracle, answer));
    if (misses_as_plain_runs_do(&comparison)) {
        *verdict = (Verdict){comparison.error, 0};
        return true;
    }
    describe(&comparison, why);
    return false;
}

bool verdict_is_within_bound(Oracle *oracle, const Answer *answer, const Tensor *tensor, SupportArray values) {
    Comparison comparison = start_comparison(oracle, answer, tensor, values);
    return compare(&comparison);
}
