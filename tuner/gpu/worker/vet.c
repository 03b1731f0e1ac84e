#include "gpu/worker/vet.h"

#include <math.h>

#include "gpu/worker/entries.h"

/* Each launch delays other blocks and warps. */
enum { DISTURBED_RUNS = 4 };

typedef struct {
    Oracle *oracle;
    Entry *entries;
    size_t count;
    Candidate *witness; /* the default variant; may be NULL */
} Vetting;

/* The witness is asked only about what a variant has failed, and is never out for good. It runs with both
 * kinds of poison: on inputs that send it out of bounds, it may agree with the reference under one of them. */
static bool witness_passes(const Vetting *vetting, const Drawing *drawing) {
    Candidate *witness = vetting->witness;
    if (!witness || witness->runnable.refusal || !witness->runnable.plan)
        return false;
    witness->trial = trial_failure(OUTCOME_TIMED, "");
    for (int poison = 0; poison < 2; poison++)
        if (!validate_run(witness, vetting->oracle, drawing, ""))
            return false;
    return true;
}

/* False when the set is waived, because the default variant fails it as well. */
static bool hold_to_set(const Vetting *vetting, const Drawing *drawing) {
    bool is_relative = drawing->stress && drawing->stress->is_relative, is_required = !is_relative;
    for (Entry *entry = vetting->entries; entry < vetting->entries + vetting->count; entry++) {
        Candidate *candidate = &entry->candidate;
        Trial before = candidate->trial;
        if (entry->is_disturbed || !candidate_stands(candidate) ||
            validate_run(candidate, vetting->oracle, drawing,
                         is_relative ? ", which the default variant gets right" : ""))
            continue;
        is_required = is_required || witness_passes(vetting, drawing);
        if (!is_required) {
            candidate->trial = before;
            return false;
        }
    }
    return true;
}

static void hold_to_drift(const Vetting *vetting, Candidate *candidate) {
    if (!candidate_stands(candidate) || candidate->drift == 0 ||
        !witness_passes(vetting, &vetting->oracle->drawings[0]) || vetting->witness->drift != 0)
        return;
    candidate->trial = trial_failure(
        OUTCOME_WRONG, arena_format(&candidate->arena,
                                    "its results are too %s by %.2g of their size on the whole, which rounding to the "
                                    "nearest does not explain, and the default variant's are not",
                                    candidate->drift > 0 ? "large" : "small", fabs(candidate->drift)));
}

/* A race does not show in an output that is constant, as where a ReLU leaves nothing of the typical inputs. */
static const Drawing *telling_drawing(Oracle *oracle) {
    const Problem *problem = &oracle->workspace->problem;
    for (size_t set = 0; set < oracle->set_count && problem->has_reference; set++) {
        const Drawing *drawing = oracle_standing(oracle, set);
        bool is_telling = drawing && !(drawing->stress && drawing->stress->is_relative);
        for (size_t i = 0; i < problem->tensor_count && is_telling; i++)
            is_telling = problem->tensors[i].role == ROLE_INPUT || problem->tensors[i].count == 1 ||
                         !oracle_answer(oracle, drawing)->summaries[i].is_constant;
        if (is_telling)
            return drawing;
    }
    return &oracle->drawings[0];
}

static void hold_to_delays(Oracle *oracle, Candidate *candidate) {
    const Drawing *drawing = telling_drawing(oracle);
    for (int run = 0; run < DISTURBED_RUNS; run++)
        validate_run(candidate, oracle, drawing, "");
}

cJSON *vet_variants(Oracle *oracle, const cJSON *request) {
    const cJSON *listed = json_get(request, "entries");
    size_t count = json_count(listed);
    Vetting vetting = {oracle, entries_bind(oracle->workspace, listed->child, count), .count = count};
    if (json_flag(cJSON_GetArrayItem(listed, (int)count - 1), "witness")) {
        vetting.witness = &vetting.entries[--vetting.count].candidate;
        vetting.witness->is_witness = true;
    }
    bool is_waived[STRESS_SET_LIMIT] = {0};
    for (size_t set = 0; set < oracle->set_count; set++) {
        const Drawing *drawing = oracle_standing(oracle, set);
        if (drawing && !hold_to_set(&vetting, drawing))
            is_waived[set - oracle->workspace->problem.set_count] = true;
    }
    cJSON *reply = cJSON_CreateObject(), *trials = json_set(reply, "entries", cJSON_CreateArray());
    for (Entry *entry = vetting.entries; entry < vetting.entries + vetting.count; entry++) {
        if (!oracle_standing(oracle, 0) && !entry->is_disturbed && candidate_stands(&entry->candidate))
            entry->candidate.trial = trial_failure(OUTCOME_REJECTED, "the reference cannot take this size");
        hold_to_drift(&vetting, &entry->candidate);
        if (entry->is_disturbed && oracle_standing(oracle, 0))
            hold_to_delays(oracle, &entry->candidate);
        json_push(trials, entry_encode(entry));
    }
    cJSON *sets = json_set(reply, "stress_sets", cJSON_CreateArray());
    for (size_t set = oracle->workspace->problem.set_count; set < oracle->set_count; set++) {
        cJSON *json = json_push(sets, cJSON_CreateObject());
        json_set_string(json, "name", drawing_name(&oracle->drawings[set]));
        json_set_rounded(json, "magnitude", oracle->states[set] == SET_SETTLED ? oracle->drawings[set].magnitude : 0,
                         3);
        if (is_waived[set - oracle->workspace->problem.set_count])
            json_set_bool(json, "waived", true);
    }
    entries_release(vetting.entries, count);
    return reply;
}
