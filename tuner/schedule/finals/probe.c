#include "schedule/finals/probe.h"

#include <stdlib.h>

#include "base/install.h"
#include "script/stages.h"

void probes_add(Probes *probes, Probe *probe) {
    ARRAY_PUSH(probes->list, probes->count, probes->capacity, probe);
}

static Probe *create(Probes *all, Testbed *testbed, Build *owner) {
    Probe *probe = memory_new(1, sizeof *probe);
    *probe = (Probe){.testbed = testbed, .owner = owner, .where = "", .build.plan.label = ""};
    probes_add(all, probe);
    return probe;
}

static Probe *started(Probe *probe) {
    build_start(&probe->build, probe->testbed->workers->compiler, &probe->testbed->instance->device, true);
    return probe;
}

Probe *probe_of_plan(Probes *all, Testbed *testbed, const Plan *plan, Build *owner) {
    Probe *probe = create(all, testbed, owner);
    probe->build.plan = *plan;
    return started(probe);
}

Probe *probe_of_entry(Probes *all, Testbed *parent, Instance *instance, const cJSON *entry, Build *owner,
                      Error *error) {
    Probe *probe = create(all, NULL, owner);
    Build *build = &probe->build;
    probe->own_testbed = testbed_within(parent, instance, parent->cache);
    probe->own_testbed.client_count = 1;
    probe->own_testbed.unaudited = probe->own_testbed.is_tentative = true;
    probe->testbed = &probe->own_testbed;
    probe->where = instance->space->is_stage
                       ? arena_format(&build->arena, "as %s(%s): ", instance->space->name, instance->shape.name)
                       : arena_format(&build->arena, "at --shape %s: ", instance->shape.name);
    return instance_plan_stored(instance, entry, true, &build->arena, &build->plan, error) &&
                   testbed_compile(probe->testbed, &(bool){false}, error)
               ? started(probe)
               : NULL;
}

static Source disturbed_source(const Source *original, Arena *arena) {
    const char *prelude = install_embedded("tuner/schedule/finals/disturb.cuh");
    SourceFile *files = arena_new(arena, original->file_count, sizeof *files);
    for (size_t i = 0; i < original->file_count; i++)
        files[i] = original->files[i];
    files[0].text = arena_format(arena, "%s%s", prelude, files[0].text);
    return (Source){.name = original->name,
                    .digest = digest_add(original->digest, prelude),
                    .files = files,
                    .file_count = original->file_count,
                    .has_macro_include = original->has_macro_include};
}

void probe_disturb(Plan *plan, Arena *arena) {
    const Unit *originals = plan->units;
    plan->units = arena_new(arena, plan->unit_count, sizeof(Unit));
    for (size_t i = 0; i < plan->unit_count; i++) {
        plan->units[i] = originals[i];
        plan->units[i].source = disturbed_source(&originals[i].source, arena);
    }
}

Probe *probe_disturbed(Probes *all, const Probe *original) {
    Probe *probe = create(all, original->testbed, original->owner);
    probe->build.plan = original->build.plan;
    probe_disturb(&probe->build.plan, &probe->build.arena);
    probe->build.is_instrumented = true;
    probe->choice = original->choice;
    probe->where = original->where;
    return started(probe);
}

Probe *probe_of_default(Probes *all, const Probe *original) {
    Instance *instance = original->testbed->instance;
    Probe *probe = create(all, original->testbed, NULL);
    const Config *config = NULL;
    Error ignored;
    probe->owner = &probe->build;
    if (!stages_default(instance, &config, &ignored) || !config ||
        !instance_plan(instance, config, &probe->build.arena, &probe->build.plan, &ignored))
        probe->build.plan = (Plan){.label = "", .rejection = "there is no default variant"};
    return started(probe);
}

bool probes_await_compiles(const Probes *probes, Error *error) {
    for (size_t i = 0; i < probes->count; i++) {
        Probe *probe = probes->list[i];
        for (bool compiled = false;;) {
            if (!testbed_compile(probe->testbed, &compiled, error))
                return false;
            if (compiled && build_check(&probe->build))
                break;
            if (!workers_wait(probe->testbed->workers, error))
                return false;
        }
    }
    return true;
}

/* A probe may use the plan and the testbed of an earlier one. */
void probes_free(Probes *all) {
    while (all->count) {
        Probe *probe = all->list[--all->count];
        build_release(&probe->build);
        if (probe->own_testbed.instance) {
            testbed_close(&probe->own_testbed);
            instance_close(probe->own_testbed.instance);
        }
        free(probe);
    }
    free(all->list);
    *all = (Probes){0};
}

bool probe_stands(const Probe *probe) {
    return probe->build.trial.outcome == OUTCOME_TIMED && !probe->has_failed &&
           probe->testbed->reference.trial.outcome == OUTCOME_TIMED &&
           (probe->choice || probe->owner->trial.outcome == OUTCOME_TIMED);
}

void probe_fail(Probe *probe, Outcome outcome, const char *detail) {
    Trial *trial = &probe->owner->trial;
    probe->has_failed = true;
    probe->failure = trial_failure(outcome, arena_format(&probe->owner->arena, "%s%s", probe->where, detail));
    if (trial->outcome == OUTCOME_TIMED) {
        trial->outcome = outcome;
        trial->detail = probe->failure.detail;
    }
}
