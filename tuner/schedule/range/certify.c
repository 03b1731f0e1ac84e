#include "schedule/range/certify.h"

#include "base/clock.h"
#include "base/file.h"
#include "schedule/finals/fewer_sms.h"
#include "schedule/finals/ranking.h"
#include "schedule/finals/vetting.h"
#include "schedule/interrupt.h"

static Digest variant_key(const Piece *piece) {
    return digest_join(config_digest(&piece->variant->config), piece->variant->trace_key);
}

static DigestText entry_key(const Piece *piece) {
    return digest_text(digest_join(variant_key(piece), (Digest){.low = (uint64_t)piece->point->size}));
}

static bool queue_checks(Dispatch *dispatch, Error *error) {
    for (const Piece *piece = dispatch->pieces; piece < dispatch->pieces + dispatch->count; piece++) {
        int64_t sizes[PIECE_CHECKS];
        dispatch_checks(dispatch, piece, sizes);
        for (size_t i = 0; i < PIECE_CHECKS; i++) {
            Point *point = points_open(dispatch->points, sizes[i], error);
            if (!point)
                return false;
            point_queue(point, &piece->variant->config);
        }
    }
    return true;
}

static bool exclude_for_trial(Dispatch *dispatch, const Config *config, const Point *point, Error *error) {
    const TrialEntry *entry = trial_index_find(&point->trials, config);
    const TrialEntry *latest = entry ? trial_index_find_binary(&point->trials, entry->binary_key) : NULL;
    Trial trial = {.detail = "the script does something else with the size than arithmetic"};
    SCOPED(arena_free) Arena arena = {0};
    bool read = !entry || trial_index_read(&point->trials, latest ? latest : entry, &arena, NULL, &trial, error);
    dispatch_exclude(dispatch, config,
                     arena_format(&arena, "at --shape %s: %s", point->testbed.instance->shape.name, trial.detail));
    return read;
}

/* The first size that it serves and fails at, or is to be validated at and was not. */
static const Point *find_failure(const Dispatch *dispatch, const Piece *piece) {
    const Points *points = dispatch->points;
    int64_t sizes[PIECE_CHECKS];
    dispatch_checks(dispatch, piece, sizes);
    for (size_t i = 0; i < points->count; i++) {
        const Point *point = points->list[i];
        const TrialEntry *entry = trial_index_find(&point->trials, &piece->variant->config);
        bool is_due = entry && dispatch_serving(dispatch, point->size) == piece;
        for (size_t j = 0; j < PIECE_CHECKS; j++)
            is_due |= sizes[j] == point->size;
        if (is_due && !trial_index_stands(&point->trials, entry))
            return point;
    }
    return points_refutation(points, &piece->variant->config);
}

static bool check_sizes(Dispatch *dispatch, bool *passed, Error *error) {
    bool healthy = queue_checks(dispatch, error) && points_measure(dispatch->points, error);
    *passed = !interrupt_requested();
    for (size_t i = 0; i < dispatch->count && healthy && !interrupt_requested(); i++) {
        const Point *failure = find_failure(dispatch, &dispatch->pieces[i]);
        *passed &= !failure;
        healthy = !failure || exclude_for_trial(dispatch, &dispatch->pieces[i].variant->config, failure, error);
    }
    return healthy;
}

static bool fail_piece(Dispatch *dispatch, const Piece *piece, Point *point, const Trial *failure, Error *error) {
    dispatch_exclude(dispatch, &piece->variant->config, failure->detail);
    return part_disqualify(&point->part, &piece->variant->config, failure, error);
}

typedef struct {
    const Piece *piece;
    Point *point;
    Build verdict;
} Vetted;

static bool add_case(Vetted *vetted, Contest *contest, Probes *all, VettingCase *added, Error *error) {
    const Instance *own = vetted->point->testbed.instance;
    const Traced *variant = vetted->piece->variant;
    vetted->verdict.trial = trial_failure(OUTCOME_TIMED, "");
    vetted->verdict.trial.timing.span_ns = trial_index_find(&vetted->point->trials, &variant->config)->span_ns;
    Instance *instance = instance_open(own->space, &own->shape, own->precision, &own->device, WHOLE_SPACE, error);
    added->entry = variant->entry;
    added->probe =
        instance ? probe_of_entry(all, contest->testbed, instance, variant->entry, &vetted->verdict, error) : NULL;
    return added->probe != NULL;
}

/* Each variant is vetted at an odd size of its smallest piece, all in one round, since the sanitizer is slow to start.
 */
static bool vet_variants(Certifier *certifier, bool *passed, Error *error) {
    Dispatch *dispatch = certifier->dispatch;
    Contest contest = contest_make(CONTEST_FINALS, &dispatch->pieces[0].point->testbed, NULL, false,
                                   dispatch->points->run->settings->sanitizing);
    SCOPED(memory_free) Vetted *vetted = memory_new(dispatch->count, sizeof *vetted);
    SCOPED(memory_free) VettingCase *cases = memory_new(dispatch->count, sizeof *cases);
    Probes all = {0};
    size_t count = 0;
    bool healthy = testbed_await(contest.testbed, error);
    for (size_t i = dispatch->count; i-- > 0 && healthy;) {
        const Piece *piece = &dispatch->pieces[i];
        int64_t sizes[PIECE_CHECKS];
        if (digest_map_get(&certifier->vetted, variant_key(piece), NULL))
            continue;
        digest_map_put(&certifier->vetted, variant_key(piece), false);
        dispatch_checks(dispatch, piece, sizes);
        vetted[count] = (Vetted){.piece = piece, .point = points_find(dispatch->points, sizes[0])};
        healthy = add_case(&vetted[count], &contest, &all, &cases[count], error);
        count++;
    }
    healthy = healthy && (!count || vetting_run_cases(&contest, &all, cases, count, error));
    for (size_t i = 0; i < count && healthy; i++) {
        const Trial *verdict = &vetted[i].verdict.trial;
        digest_map_put(&certifier->vetted, variant_key(vetted[i].piece), probe_stands(cases[i].probe));
        *passed &= verdict->outcome == OUTCOME_TIMED;
        healthy =
            verdict->outcome == OUTCOME_TIMED || fail_piece(dispatch, vetted[i].piece, vetted[i].point, verdict, error);
    }
    certifier->host = contest.testbed;
    probes_free(&all);
    for (size_t i = 0; i < count; i++)
        build_release(&vetted[i].verdict);
    return healthy;
}

static void note_contest(Certifier *certifier, const Piece *piece, Contest *contest) {
    cJSON *entry =
        json_set(certifier->entries, entry_key(piece).text, contestant_encode(contest, contest->contestants[0]));
    size_t is_vetted = 0;
    if (digest_map_get(&certifier->vetted, variant_key(piece), &is_vetted) && is_vetted)
        json_set_bool(entry, "vetted", true);
    certifier->seed = contest->seed;
    if (!certifier->conditions || json_number(contest->conditions, "other_processes", 0) > 0) {
        cJSON_Delete(certifier->conditions);
        certifier->conditions = cJSON_Duplicate(contest->conditions, true);
    }
}

/* The comparison of its trace with the script's plans is what an export would stop at. */
static bool time_piece(Certifier *certifier, const Piece *piece, double deadline_s, bool *passed, Error *error) {
    Dispatch *dispatch = certifier->dispatch;
    Point *point = piece->point;
    const char *dimension = dispatch->points->workload->shape.range.dimension;
    Error cause;
    SCOPED(json_free) cJSON *trace =
        trace_make(point->testbed.instance, (Tracing){.entry = piece->variant->entry, .dimension = dimension}, &cause);
    if (!trace) {
        dispatch_exclude(dispatch, &piece->variant->config, cause.message);
        *passed = false;
        return true;
    }
    SCOPED(contest_free) Contest contest =
        contest_make(CONTEST_REHEARSAL, &point->testbed, &point->trials, false, SANITIZE_NEVER);
    contest.deadline_s = deadline_s;
    Contestant *contestant = contest_enter(&contest, &piece->variant->config, error);
    bool healthy = contestant && contest_run(&contest, error);
    if (healthy && !contestant_is_timed(contestant)) {
        *passed = false;
        healthy = fail_piece(dispatch, piece, point, &contestant->build.trial, error);
    } else if (healthy && (healthy = fewer_sms_validate(&contest, contestant, dimension, error))) {
        note_contest(certifier, piece, &contest);
    }
    return healthy;
}

bool certify_pieces(Certifier *certifier, bool *passed, Error *error) {
    Dispatch *dispatch = certifier->dispatch;
    bool healthy = check_sizes(dispatch, passed, error) && (!*passed || vet_variants(certifier, passed, error));
    if (!certifier->entries)
        certifier->entries = cJSON_CreateObject();
    for (size_t i = 0; i < dispatch->count && healthy && *passed; i++) {
        double now_s = clock_now_s(), share_s = (certifier->deadline_s - now_s) / (double)(dispatch->count - i);
        if (!json_get(certifier->entries, entry_key(&dispatch->pieces[i]).text))
            healthy = time_piece(certifier, &dispatch->pieces[i], now_s + share_s, passed, error);
        *passed &= !interrupt_requested();
    }
    return healthy;
}

static void add_keys(const Testbed *testbed, Provenance *provenance) {
    const Plan *reference = problem_kernel_reference(&testbed->instance->problem);
    provenance->problem_key = testbed->instance->declared_key;
    provenance->reference_plan_key = reference ? plan_key(reference) : (Digest){0};
    provenance->reference_binary_key = testbed->reference_key;
}

static cJSON *encode_piece(const Certifier *certifier, const Piece *piece) {
    const Points *points = certifier->dispatch->points;
    const Testbed *testbed = &piece->point->testbed;
    cJSON *json = cJSON_CreateObject();
    json_set_integer(json, "from", piece->from);
    json_set_integer(json, "to", piece->to);
    json_set_string(json, "shape", testbed->instance->shape.name);
    json_set(json, "sizes", cJSON_Parse(testbed->instance->shape.sizes));
    cJSON *validated = json_set(json, "validated_at", cJSON_CreateArray());
    for (size_t i = 0; i < points->count; i++) {
        const Point *point = points->list[i];
        if (dispatch_serving(certifier->dispatch, point->size) == piece &&
            trial_index_find(&point->trials, &piece->variant->config))
            json_push(validated, cJSON_CreateNumber((double)point->size));
    }
    json_merge(json, json_get(certifier->entries, entry_key(piece).text));
    json_set_digest(json, "trace_key", piece->variant->trace_key);
    Provenance keys = {0};
    add_keys(testbed, &keys);
    result_encode_problem_keys(&keys, json);
    return json;
}

static cJSON *encode_range(const Certifier *certifier) {
    const Dispatch *dispatch = certifier->dispatch;
    const Range *range = &dispatch->points->workload->shape.range;
    cJSON *json = cJSON_CreateObject();
    json_set_string(json, "dimension", range->dimension);
    json_set_integer(json, "low", range->low);
    json_set_integer(json, "high", range->high);
    cJSON *searched = json_set(json, "searched", cJSON_CreateArray()),
          *raced = json_set(json, "raced", cJSON_CreateArray());
    for (size_t i = 0; i < dispatch->points->count; i++) {
        const Point *point = dispatch->points->list[i];
        if (point->is_searched || point->ends_cell)
            json_push(point->is_searched ? searched : raced, cJSON_CreateNumber((double)point->size));
    }
    cJSON *pieces = json_set(json, "pieces", cJSON_CreateArray());
    for (size_t i = 0; i < dispatch->count; i++)
        json_push(pieces, encode_piece(certifier, &dispatch->pieces[i]));
    return json;
}

/* The warnings of each size's own checks, and of sizes that nothing serves. */
static cJSON *encode_validation(const Certifier *certifier) {
    const Dispatch *dispatch = certifier->dispatch;
    cJSON *validation = cJSON_Duplicate(certifier->host->reply, true), *warnings = cJSON_CreateArray();
    SCOPED(digest_map_free) DigestMap seen = {0};
    for (size_t i = 0; i < dispatch->count; i++) {
        JSON_EACH (warning, json_get(dispatch->pieces[i].point->testbed.reply, "warnings"))
            if (digest_map_enrol(&seen, json_digest(warning), &(size_t){0}))
                json_push(warnings, cJSON_Duplicate(warning, false));
    }
    if (dispatch->gap)
        json_push_format(warnings, "no variant serves some sizes, such as %s=%lld, which the script allows",
                         dispatch->points->workload->shape.range.dimension, (long long)dispatch->gap);
    json_set(validation, "warnings", warnings);
    return validation;
}

Result *certify_result(const Certifier *certifier, const cJSON *identity, Provenance provenance, Error *error) {
    const Points *points = certifier->dispatch->points;
    const Piece *first = certifier->dispatch->pieces;
    const Point *top = points->list[points->count - 1];
    SCOPED(arena_free) Arena arena = {0};
    const TrialIndex **indexes = arena_new(&arena, points->count, sizeof(TrialIndex *));
    for (size_t i = 0; i < points->count; i++)
        indexes[i] = &points->list[i]->trials;
    add_keys(&top->testbed, &provenance);
    provenance.date = arena_string(&arena, clock_timestamp().text);
    provenance.weights = points->run->space->weights ? path_name(points->run->space->weights) : NULL;
    provenance.context = first->point->trials.context;
    SCOPED(json_free) cJSON *examples = cJSON_CreateArray(), *validation = encode_validation(certifier);
    ResultSearch search = {0};
    if (!trial_index_summarise(indexes, points->count, &arena, examples, &search, error))
        return NULL;
    ResultParts parts = {.identity = cJSON_Duplicate(identity, true),
                         .search = search,
                         .validated = top->testbed.instance->problem.has_reference,
                         .winner = cJSON_Duplicate(json_get(certifier->entries, entry_key(first).text), true),
                         .ties = cJSON_CreateArray(),
                         .families = cJSON_CreateArray(),
                         .range = encode_range(certifier),
                         .tolerance = top->testbed.instance->problem.tolerance,
                         .fresh_seed = certifier->seed,
                         .unsanitized = certifier->host->unsanitized,
                         .validation = validation,
                         .conditions = certifier->conditions,
                         .run = points->run->provenance,
                         .provenance = provenance};
    json_push(parts.families, cJSON_Duplicate(parts.winner, true));
    return result_compose(&parts, error);
}

void certify_free(Certifier *certifier) {
    digest_map_free(&certifier->vetted);
    cJSON_Delete(certifier->entries);
    cJSON_Delete(certifier->conditions);
}
