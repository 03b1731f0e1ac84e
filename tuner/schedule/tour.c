#include "schedule/tour.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "schedule/siblings.h"

/* A GPU's queue: enough for whole batches to gather, and little enough for searches to choose with fresh knowledge. */
enum { READY_A_GPU = 12 };

typedef struct Flight {
    Part *part;
    Config config;
    Build build;      /* its trial becomes the verdict */
    Station *station; /* while it is measured */
    double sent_s;
} Flight;

static const Venue *task_venue(const Tour *tour) {
    return tour->parts->list[0]->venue;
}

void tour_submit(Tour *tour, Part *part, const Config *config, Build *build) {
    Flight *flight = memory_new(1, sizeof *flight);
    const Device *device = &part->venue->instance->device;
    *flight = (Flight){.part = part, .config = *config, .build = *build};
    *build = (Build){0};
    ARRAY_PUSH(tour->flights, tour->flight_count, tour->flight_capacity, flight);
    part->pending++;
    double floor_ns = device_floor_ns(device, &flight->build.plan.work);
    if (floor_ns > 0)
        part->floor_ns = part->floor_ns > 0 ? fmin(part->floor_ns, floor_ns) : floor_ns;
    build_start(&flight->build, part->venue->rig->compiler, device, false);
    build_check(&flight->build);
}

bool tour_has_room(const Tour *tour) {
    const Compiler *compiler = task_venue(tour)->rig->compiler;
    size_t jobs = compiler_jobs(compiler), backlog = compiler_backlog(compiler), ready = 0;
    size_t ready_limit = READY_A_GPU * task_venue(tour)->station_count + (backlog ? jobs : 0);
    for (size_t i = 0; i < tour->flight_count; i++)
        ready += tour->flights[i]->build.finished;
    return backlog < jobs && ready < ready_limit && tour->flight_count < 2 * ready_limit + 2 * jobs;
}

static void drop_flight(Tour *tour, size_t index) {
    tour->flights[index]->part->pending--;
    build_release(&tour->flights[index]->build);
    free(tour->flights[index]);
    memmove(&tour->flights[index], &tour->flights[index + 1], (--tour->flight_count - index) * sizeof(Flight *));
}

/* Sets `*ended` once the flight's trial is its verdict. */
static bool find_verdict(Tour *tour, Flight *flight, bool *ended, Error *error) {
    Part *part = flight->part;
    Build *build = &flight->build;
    if (flight->station) {
        cJSON *reply = station_take_reply(flight->station);
        *ended = reply != NULL;
        if (reply)
            venue_note_reply(part->venue, flight->station);
        bool read = !reply || pipeline_read_verdict(reply, part->venue->objective, build, error);
        cJSON_Delete(reply);
        return read;
    }
    *ended = build_check(build) && build->trial.outcome != OUTCOME_TIMED;
    const LedgerEntry *twin = build->finished && !*ended ? ledger_find_binary(part->ledger, build->binary_key) : NULL;
    *ended |= twin != NULL;
    tour->totals->shared_measurements += twin != NULL;
    return !twin || ledger_read(part->ledger, twin, &build->arena, NULL, &build->trial, error);
}

/* They were proposed before their family's latest fault. */
static void drop_given_up(Tour *tour) {
    for (size_t i = tour->flight_count; i-- > 0;) {
        const Flight *flight = tour->flights[i];
        if (!flight->station && flight->part->venue->task &&
            siblings_gave_up(tour->parts, flight->part, flight->config.family)) {
            search_observe(flight->part->search, &flight->config, INFINITY);
            drop_flight(tour, i);
        }
    }
}

static bool record_verdicts(Tour *tour, Error *error) {
    bool lost_a_worker = false;
    for (size_t i = 0; i < tour->flight_count;) {
        Flight *flight = tour->flights[i];
        bool ended = false;
        if (!find_verdict(tour, flight, &ended, error))
            return false;
        if (!ended) {
            i++;
            continue;
        }
        double measure_s = flight->station ? clock_now_s() - flight->sent_s : 0;
        if (!part_record(flight->part, &flight->config, &flight->build, measure_s, error))
            return false;
        siblings_tell(tour->parts, flight->part, &flight->config, part_cost(flight->part, &flight->config));
        tour->totals->new_trials++;
        lost_a_worker |= flight->build.trial.outcome == OUTCOME_FAULT || flight->build.trial.outcome == OUTCOME_HANG;
        drop_flight(tour, i);
    }
    if (lost_a_worker)
        drop_given_up(tour);
    return true;
}

/* Not while a twin is being measured, or has been: it then shares that result. */
static bool is_ready(const Tour *tour, const Flight *flight) {
    for (size_t i = 0; i < tour->flight_count; i++)
        if (tour->flights[i]->station && tour->flights[i]->part == flight->part &&
            digest_equal(tour->flights[i]->build.binary_key, flight->build.binary_key))
            return false;
    return flight->build.finished && !ledger_find_binary(flight->part->ledger, flight->build.binary_key);
}

/* The oldest that is ready of the station's present problem, or else of any. */
static bool start_measuring(Tour *tour, Station *station, Error *error) {
    Flight *next = NULL;
    for (size_t i = 0; i < tour->flight_count && !(next && next->part->venue == station->guest); i++) {
        Flight *flight = tour->flights[i];
        bool compiled = false;
        if (!venue_compile(flight->part->venue, &compiled, error))
            return false;
        if (compiled && (!next || flight->part->venue == station->guest) && is_ready(tour, flight))
            next = flight;
    }
    if (next) {
        venue_occupy(next->part->venue, station);
        next->station = station;
        next->sent_s = clock_now_s();
        station_send(station, pipeline_measure_request(next->part->ledger, next->config.family, &next->build));
    }
    return true;
}

static const Flight *flight_at(const Tour *tour, const Station *station) {
    for (size_t i = 0; i < tour->flight_count; i++)
        if (tour->flights[i]->station && (!station || tour->flights[i]->station == station))
            return tour->flights[i];
    return NULL;
}

/* A worker that refuses a problem does not know its name. */
static bool attend(Tour *tour, bool wait, Error *error) {
    Rig *rig = task_venue(tour)->rig;
    if (wait ? rig_wait(rig, error) : rig_advance(rig, error))
        return record_verdicts(tour, error);
    for (size_t i = 0; i < tour->flight_count && error->status == STATUS_BAD_INPUT; i++) {
        const Flight *flight = tour->flights[i];
        if (flight->station && !flight->station->problem_reply && flight->part->venue->task)
            return error_wrap(error, "stage %s", venue_stage(flight->part->venue));
    }
    return false;
}

bool tour_advance(Tour *tour, bool wait, Error *error) {
    const Venue *venue = task_venue(tour);
    bool healthy = attend(tour, wait, error);
    for (Station *station = venue->stations; healthy && station < venue->stations + venue->station_count; station++)
        if (!flight_at(tour, station))
            healthy = start_measuring(tour, station, error);
    tour->settings->tick(tour->settings->context);
    return healthy && compiler_advance(venue->rig->compiler, error);
}

bool tour_pause(Tour *tour, Error *error) {
    while (flight_at(tour, NULL))
        if (!attend(tour, true, error))
            return false;
    return true;
}

void tour_free(Tour *tour) {
    while (tour->flight_count)
        drop_flight(tour, tour->flight_count - 1);
    free(tour->flights);
    tour->flights = NULL;
    tour->flight_capacity = 0;
}
