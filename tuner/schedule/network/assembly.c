#include "schedule/network/assembly.h"

#include <math.h>
#include <string.h>

#include "schedule/finals/contest.h"
#include "schedule/finals/ranking.h"
#include "schedule/finals/vetting.h"
#include "schedule/interrupt.h"
#include "schedule/verdict.h"
#include "script/stages.h"

/* Alone, a variant that is further behind its part's best will not make that up in place. */
static const double WITHIN_REACH = 1.35;
/* The only region of a task is in place already, so there that just settles what its search could not tell apart. */
static const double WITHIN_NOISE = 1.03;
/* Regions with less of the span than this, all together, cannot gain a hundredth of it in place. */
static const double NEGLIGIBLE_SHARE = 0.05;
/* Contests spent on finding which variants make a network fail. */
enum { SPLITS_LIMIT = 10 };
enum { MOST_TIMES = 32 };

/* "Picks" are a variant for each part of a sketch. */
static Contestant *enter_picks(Contest *contest, const Sketch *sketch, const Config *picks, Error *error) {
    SCOPED(json_free) cJSON *choices = cJSON_CreateArray();
    for (size_t i = 0; i < sketch->part_count; i++)
        stages_choose(choices, sketch->parts[i]->testbed->instance, &picks[i]);
    SCOPED(json_free) cJSON *entry = stages_entry(contest->testbed->instance, &sketch->config, choices, true);
    return contest_enter_stored(contest, entry, STANDING_CHALLENGER, error);
}

static Contest rehearsal(const Sketches *sketches, ContestKind kind, bool hurried) {
    const Part *whole = sketches->parts.list[0];
    return contest_make(kind, whole->testbed, whole->trials, hurried, SANITIZE_NEVER);
}

/* Whether the sketch's trial stands, and so does each variant in it. */
static bool has_accepted(const Sketches *sketches, const Sketch *sketch) {
    for (size_t i = 0; i < sketch->part_count && isfinite(sketch_cost(sketches, sketch)); i++)
        if (isinf(part_cost(sketch->parts[i], &sketch->accepted[i])))
            return false;
    return isfinite(sketch_cost(sketches, sketch));
}

/* A trial must not stand on a variant that has been found out. Returns whether this one did. */
static bool retract_if_fallen(Sketches *sketches, const Sketch *sketch) {
    /* Not by its cost, which is infinite already if another sketch has failed with the same binaries. */
    const TrialEntry *trial = trial_index_find(sketches->parts.list[0]->trials, &sketch->config);
    bool has_fallen = !has_accepted(sketches, sketch) && trial && trial->counts && trial->outcome == OUTCOME_TIMED;
    if (has_fallen)
        trial_index_retract(sketches->parts.list[0]->trials, &sketch->config);
    return has_fallen;
}

/* The cheapest of a sketch's contestants becomes its trial. If there is an accepted one, it is the first. */
static bool accept_best(Sketches *sketches, Sketch *sketch, Contestant **contestants, Config **picks, size_t count,
                        Error *error) {
    Part *whole = sketches->parts.list[0];
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (verdict_cost(whole->testbed->objective, &contestants[i]->build) <
            verdict_cost(whole->testbed->objective, &contestants[best]->build))
            best = i;
    if (picks[best] == sketch->accepted && contestant_is_timed(contestants[best]))
        return true;
    memmove(sketch->accepted, picks[best], sketch->part_count * sizeof(Config));
    return part_record(whole, &sketch->config, &contestants[best]->build, 0, error);
}

/* The part's variant of that rank, or its best when that one is out of reach. The third is the best of another family
 * if there is one, since designs differ most in how they meet their neighbours. */
static const Variant *runner_up(const Part *part, size_t rank, double reach) {
    size_t count = 0, rival = 0;
    reach = isfinite(reach) && testbed_is_costly(part->testbed) ? 1 : reach;
    while (count < part->variant_count && part->variants[count].cost <= reach * part->variants[0].cost)
        count++;
    while (rival < count && part->variants[rival].config.family == part->variants[0].config.family)
        rival++;
    if (rival < count && rival > 2 && rank >= 2 && rank <= rival)
        rank = rank == 2 ? rival : rank - 1;
    return &part->variants[rank < count ? rank : 0];
}

static Config *picks_of_rank(const Sketch *sketch, size_t rank, double reach, Arena *arena) {
    Config *picks = arena_new(arena, sketch->part_count, sizeof *picks);
    for (size_t i = 0; i < sketch->part_count; i++)
        picks[i] = runner_up(sketch->parts[i], rank, reach)->config;
    return picks;
}

bool assembly_of_leaders(Sketches *sketches, Sketch **list, size_t count, Error *error) {
    SCOPED(arena_free) Arena arena = {0};
    SCOPED(contest_free) Contest contest = rehearsal(sketches, CONTEST_REHEARSAL, true);
    Config **picks = arena_new(&arena, 2 * count, sizeof(Config *));
    size_t *firsts = arena_new(&arena, count + 1, sizeof *firsts);
    bool healthy = true;
    for (size_t i = 0; i < count && healthy; i++) {
        size_t end = firsts[i];
        if (has_accepted(sketches, list[i]))
            picks[end++] = list[i]->accepted;
        picks[end++] = picks_of_rank(list[i], 0, 1, &arena);
        for (size_t j = firsts[i]; j < end && healthy; j++)
            healthy = enter_picks(&contest, list[i], picks[j], error) != NULL;
        firsts[i + 1] = end;
    }
    healthy = healthy && (!count || contest_run(&contest, error));
    for (size_t i = 0; i < count && healthy; i++)
        healthy = accept_best(sketches, list[i], contest.contestants + firsts[i], picks + firsts[i],
                              firsts[i + 1] - firsts[i], error);
    return healthy;
}

/* What one variant of a part took in place, over all its calls. */
typedef struct {
    Config config;
    double total_ns, count;
} Time;

typedef struct {
    Sketches *sketches;
    Sketch *sketch;
    Time (*times)[MOST_TIMES]; /* for each part; unused ones have a count of 0 */
    Config *fastest;           /* of the valid picks so far */
    double fastest_ns;
    size_t split_count;
    Arena arena;
} Assembly;

static void learn_times(Assembly *assembly, Config *picks, const Contestant *contestant) {
    const Sketch *sketch = assembly->sketch;
    const Plan *plan = &contestant->build.plan;
    if (contestant->build.trial.timing.span_ns < assembly->fastest_ns) {
        assembly->fastest = picks;
        assembly->fastest_ns = contestant->build.trial.timing.span_ns;
    }
    for (size_t i = 0; contestant->steps_ns && i < plan->call_count; i++) {
        size_t part = sketch->part_of_call[i];
        Time *time = assembly->times[part], *end = time + MOST_TIMES;
        while (time < end && time->count > 0 && config_compare(&time->config, &picks[part]) != 0)
            time++;
        if (time < end)
            *time = (Time){picks[part], time->total_ns + contestant_call_ns(contestant, i), time->count + 1};
    }
}

/* Leaves each one's trial in `trials`. */
static bool itemise(Assembly *assembly, Config **picks, size_t count, Trial *trials, Error *error) {
    SCOPED(contest_free) Contest contest = rehearsal(assembly->sketches, CONTEST_ITEMISED, true);
    bool healthy = true;
    for (size_t i = 0; i < count && healthy; i++)
        healthy = enter_picks(&contest, assembly->sketch, picks[i], error) != NULL;
    healthy = healthy && contest_run(&contest, error);
    for (size_t i = 0; i < count && healthy; i++) {
        const Contestant *contestant = contest.contestants[i];
        trials[i] = trial_failure(contestant->build.trial.outcome,
                                  arena_format(&assembly->arena, "in the network: %s", contestant->build.trial.detail));
        if (contestant_is_timed(contestant))
            learn_times(assembly, picks[i], contestant);
    }
    return healthy;
}

/* Numbers the variants in which `picks` differ from `sound`, from 1. Siblings that run the same one share a number. */
static size_t number_changes(const Sketch *sketch, const Config *sound, const Config *picks, size_t *numbers) {
    size_t count = 0;
    for (size_t i = 0; i < sketch->part_count; i++) {
        if (config_compare(&sound[i], &picks[i]) == 0)
            continue;
        for (size_t j = 0; j < i && !numbers[i]; j++)
            if (sketch->parts[j]->testbed->instance->space == sketch->parts[i]->testbed->instance->space &&
                config_compare(&picks[j], &picks[i]) == 0)
                numbers[i] = numbers[j];
        numbers[i] = numbers[i] ? numbers[i] : ++count;
    }
    return count;
}

/* Halves the changes that turn sound picks into failing ones, until one variant is to blame. The halves that work
 * still tell their times. */
static bool find_culprits(Assembly *assembly, const Config *sound, const Config *picks, const Trial *failure,
                          Error *error) {
    const Sketch *sketch = assembly->sketch;
    size_t *numbers = arena_new(&assembly->arena, sketch->part_count, sizeof *numbers);
    size_t count = number_changes(sketch, sound, picks, numbers);
    bool healthy = true;
    for (size_t i = 0; count == 1 && i < sketch->part_count && healthy; i++)
        healthy = !numbers[i] || isinf(part_cost(sketch->parts[i], &picks[i])) ||
                  part_disqualify(sketch->parts[i], &picks[i], failure, error);
    if (count <= 1 || assembly->split_count++ >= SPLITS_LIMIT)
        return healthy;
    Config *halves[2];
    Trial trials[COUNT_OF(halves)];
    for (size_t half = 0; half < COUNT_OF(halves); half++) {
        halves[half] = arena_new(&assembly->arena, sketch->part_count, sizeof(Config));
        for (size_t i = 0; i < sketch->part_count; i++)
            halves[half][i] = (numbers[i] > count / 2) == half ? picks[i] : sound[i];
    }
    healthy = itemise(assembly, halves, COUNT_OF(halves), trials, error);
    for (size_t half = 0; half < COUNT_OF(halves) && healthy; half++)
        healthy =
            trials[half].outcome == OUTCOME_TIMED || find_culprits(assembly, sound, halves[half], &trials[half], error);
    return healthy;
}

/* Each part's fastest in place; where the timer could not tell, what it has in the fastest whole. */
static Config *combine(Assembly *assembly) {
    const Sketch *sketch = assembly->sketch;
    Config *picks = arena_new(&assembly->arena, sketch->part_count, sizeof *picks);
    for (size_t i = 0; i < sketch->part_count; i++) {
        double least_ns = INFINITY;
        picks[i] = assembly->fastest[i];
        for (const Time *time = assembly->times[i]; time < assembly->times[i] + MOST_TIMES && time->count > 0; time++) {
            if (time->total_ns / time->count < least_ns && isfinite(part_cost(sketch->parts[i], &time->config))) {
                least_ns = time->total_ns / time->count;
                picks[i] = time->config;
            }
        }
    }
    return picks;
}

/* Adds picks that are new, and whose variants all still stand. */
static void add_picks(const Sketch *sketch, Config **list, size_t *count, Config *picks) {
    for (size_t i = 0; i < *count; i++)
        if (memcmp(list[i], picks, sketch->part_count * sizeof *picks) == 0)
            return;
    for (size_t i = 0; i < sketch->part_count; i++)
        if (isinf(part_cost(sketch->parts[i], &picks[i])))
            return;
    list[(*count)++] = picks;
}

/* The accepted picks meet the combined ones and the fastest whole, on every input set and by the run's objective. */
static bool decide(Assembly *assembly, Config *leaders, Error *error) {
    Sketch *sketch = assembly->sketch;
    Config *picks[3];
    size_t count = 0;
    if (has_accepted(assembly->sketches, sketch))
        picks[count++] = sketch->accepted;
    add_picks(sketch, picks, &count, assembly->fastest ? combine(assembly) : leaders);
    add_picks(sketch, picks, &count, assembly->fastest ? assembly->fastest : leaders);
    if (!count || (count == 1 && picks[0] == sketch->accepted && assembly->fastest))
        return true;
    SCOPED(contest_free) Contest contest = rehearsal(assembly->sketches, CONTEST_REHEARSAL, false);
    bool healthy = true;
    for (size_t i = 0; i < count && healthy; i++)
        healthy = enter_picks(&contest, sketch, picks[i], error) != NULL;
    return healthy && contest_run(&contest, error) &&
           accept_best(assembly->sketches, sketch, contest.contestants, picks, count, error);
}

static Digest digest_picks(const Sketch *sketch, Config **picks, size_t count) {
    Digest digest = {0};
    for (size_t i = 0; i < count * sketch->part_count; i++)
        digest = digest_join(digest, config_digest(&picks[i / sketch->part_count][i % sketch->part_count]));
    return digest;
}

/* How far behind its part's best a variant may be and still be timed in a network that works. */
static double reach_of(const Sketch *sketch) {
    if (sketch->parts[0]->testbed->instance->is_whole)
        return WITHIN_NOISE;
    double contested_ns = 0;
    for (size_t i = 0; i < sketch->part_count; i++) {
        const Part *part = sketch->parts[i];
        if (!part->testbed->instance->space->is_template)
            return WITHIN_REACH;
        if (runner_up(part, 1, WITHIN_REACH) != part->variants)
            contested_ns += (double)sketch->call_counts[i] * part->variants[0].cost;
    }
    return contested_ns < NEGLIGIBLE_SHARE * sketch_best_sum_ns(sketch) ? 1 : WITHIN_REACH;
}

bool assembly_in_place(Sketches *sketches, Sketch *sketch, size_t depth, Error *error) {
    Assembly assembly = {.sketches = sketches, .sketch = sketch, .fastest_ns = INFINITY};
    assembly.times = arena_new(&assembly.arena, sketch->part_count, sizeof *assembly.times);
    Config **picks = arena_new(&assembly.arena, depth + 1, sizeof(Config *));
    Trial *trials = arena_new(&assembly.arena, depth + 1, sizeof *trials);
    size_t count = 0;
    /* While no network works, any variant is worth a try. */
    bool works = has_accepted(sketches, sketch);
    double reach = works ? reach_of(sketch) : INFINITY;
    for (size_t rank = 0; rank < depth; rank++)
        add_picks(sketch, picks, &count, picks_of_rank(sketch, rank, reach, &assembly.arena));
    Digest compared = digest_picks(sketch, picks, count);
    /* With only the leaders to try, there is nothing to combine. */
    bool healthy = !works || count > 1 || !sketch->parts[0]->testbed->instance->space->is_template ||
                   memcmp(picks[0], sketch->accepted, sketch->part_count * sizeof(Config)) == 0 ||
                   assembly_of_leaders(sketches, &sketch, 1, error);
    if (works)
        add_picks(sketch, picks, &count, sketch->accepted);
    if (!healthy || (works && (count == 1 || digest_equal(compared, sketch->compared)))) {
        arena_free(&assembly.arena);
        return healthy;
    }
    sketch->compared = compared;
    healthy = itemise(&assembly, picks, count, trials, error);
    const Config *sound = assembly.fastest;
    for (size_t i = 0; i < count && healthy && sound; i++)
        healthy = trials[i].outcome == OUTCOME_TIMED || find_culprits(&assembly, sound, picks[i], &trials[i], error);
    healthy = healthy && decide(&assembly, picks[0], error);
    retract_if_fallen(sketches, sketch);
    arena_free(&assembly.arena);
    return healthy;
}

/* False if there is none to replace, or nothing to replace one with. */
static bool replace_fallen(Sketch *sketch) {
    bool any = false;
    for (size_t i = 0; i < sketch->part_count && sketch_is_complete(sketch); i++) {
        bool has_fallen = isinf(part_cost(sketch->parts[i], &sketch->accepted[i]));
        sketch->accepted[i] = has_fallen ? sketch->parts[i]->variants[0].config : sketch->accepted[i];
        any |= has_fallen;
    }
    return any;
}

bool assembly_vet(Sketches *sketches, Sketch *sketch, Sanitizing sanitizing, Error *error) {
    bool healthy = true, is_new = isfinite(sketch_cost(sketches, sketch)) && replace_fallen(sketch);
    if (retract_if_fallen(sketches, sketch) || isinf(sketch_cost(sketches, sketch)))
        return true;
    for (bool again = true; healthy && again;) {
        SCOPED(contest_free) Contest contest = rehearsal(sketches, CONTEST_RECALLED, true);
        Contestant *network = enter_picks(&contest, sketch, sketch->accepted, error);
        healthy = network && contest_run(&contest, error);
        contest.hurried = false;
        contest.sanitizing = sanitizing;
        /* After Ctrl-C the finals give it their brief vetting. */
        healthy = healthy && (interrupt_requested() || vetting_run(&contest, error));
        bool fell = healthy && !contestant_is_timed(network);
        if (healthy && (fell || is_new))
            healthy = part_record(sketches->parts.list[0], &sketch->config, &network->build, 0, error);
        again = is_new = fell && replace_fallen(sketch);
    }
    return healthy;
}

bool assembly_mend(Sketches *sketches, Error *error) {
    SCOPED(memory_free) Sketch **fallen = memory_new(sketches->count + 1, sizeof(Sketch *));
    size_t count = 0;
    for (size_t i = 0; i < sketches->count; i++)
        if (retract_if_fallen(sketches, sketches->list[i]) && sketch_is_complete(sketches->list[i]))
            fallen[count++] = sketches->list[i];
    return assembly_of_leaders(sketches, fallen, count, error);
}
