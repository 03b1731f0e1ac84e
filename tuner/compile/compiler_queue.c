/* The compiler's jobs: who wants each, and which goes next. */
#include <stdlib.h>
#include <string.h>

#include "base/cache_folder.h"
#include "compile/cache.h"
#include "compile/compiler_state.h"
#include "compile/toolchain.h"

void queue_free_job(Job *job) {
    cJSON_Delete(job->request);
    cJSON_Delete(job->reflection);
    arena_free(&job->arena);
    free(job);
}

bool queue_load_binary(Job *job, Error *error) {
    job->public.finished = binary_read(job->public.path, false, &job->arena, &job->public.binary, error);
    return job->public.finished;
}

bool compiler_accepts(Compiler *compiler, const char *wanted) {
    if (wanted && !compiler->nvcc_version) {
        const char *version = toolchain_nvcc_version(toolchain_find_nvcc(&compiler->arena), &compiler->arena);
        compiler->nvcc_version = version ? version : "";
    }
    return !wanted || !*compiler->nvcc_version || text_equal(wanted, compiler->nvcc_version);
}

static bool load_cached(Compiler *compiler, Job *job) {
    const Binary *binary = &job->public.binary;
    job->public.finished =
        queue_load_binary(job, &(Error){0}) && compiler_accepts(compiler, binary->compiler) &&
        digest_equal(binary->headers_digest, cache_headers_digest(compiler->headers, binary->headers,
                                                                  binary->header_count, &compiler->header_digests));
    return job->public.finished;
}

Job *queue_job(Compiler *compiler, const Unit *unit, const Device *device, bool essential, bool is_reflection) {
    cJSON *request = cJSON_CreateObject();
    if (is_reflection)
        json_set_bool(request, "reflection", true);
    json_set(request, "unit", unit_encode(unit));
    json_set_string(request, "target", device_target(device).text);
    Digest key = cache_key(request, compiler->version);
    for (size_t i = 0; i < compiler->job_count; i++) {
        Job *job = compiler->jobs[i];
        if (digest_equal(job->key, key)) {
            cJSON_Delete(request);
            job->essential |= essential;
            return job;
        }
    }
    Job *job = memory_new(1, sizeof *job);
    *job = (Job){.key = key, .source = unit->source, .request = request, .essential = essential};
    job->source_key = digest_add(unit->source.digest, unit->kernel_count ? unit->kernels[0] : "");
    job->public = (Compiled){.detail = "", .path = cache_path(&job->arena, compiler->cache, key)};
    json_set_string(request, "path", job->public.path);
    ARRAY_PUSH(compiler->jobs, compiler->job_count, compiler->job_capacity, job);
    size_t failure = 0;
    if (digest_map_get(&compiler->failure_of, key, &failure)) {
        job->public = compiler->failures[failure];
    } else if (load_cached(compiler, job)) {
        cache_folder_touch(job->public.path);
        compiler->totals.from_cache++;
    }
    return job;
}

const Compiled *compiler_request(Compiler *compiler, const Unit *unit, const Device *device, bool essential) {
    Job *job = queue_job(compiler, unit, device, essential, false);
    job->holders++;
    return &job->public;
}

void compiler_anticipate(Compiler *compiler, const Unit *unit, const Device *device, bool essential) {
    queue_job(compiler, unit, device, essential, false);
}

static void drop_job(Compiler *compiler, size_t at) {
    Job *job = compiler->jobs[at];
    for (size_t i = 0; job->running && i < compiler->settings.jobs; i++) {
        if (compiler->workers[i].job == job) {
            child_stop(&compiler->workers[i].child, NULL);
            compiler->workers[i].job = NULL;
        }
    }
    memmove(&compiler->jobs[at], &compiler->jobs[at + 1], (--compiler->job_count - at) * sizeof(Job *));
    queue_free_job(job);
}

void compiler_release(Compiler *compiler, const Compiled *compiled) {
    size_t at = 0;
    while (&compiler->jobs[at]->public != compiled)
        at++;
    if (!--compiler->jobs[at]->holders)
        drop_job(compiler, at);
}

void compiler_forget_anticipated(Compiler *compiler, bool keeps_essential) {
    for (size_t i = compiler->job_count; i-- > 0;)
        if (!compiler->jobs[i]->holders && !(keeps_essential && compiler->jobs[i]->essential))
            drop_job(compiler, i);
}

size_t compiler_backlog(const Compiler *compiler) {
    size_t backlog = 0;
    for (Job **job = compiler->jobs; job && job < compiler->jobs + compiler->job_count; job++)
        backlog += !(*job)->public.finished && ((*job)->holders || (*job)->running);
    return backlog;
}

size_t queue_spare_work(const Compiler *compiler) {
    size_t waiting = 0, taken = compiler_backlog(compiler) + 1, jobs = compiler->settings.jobs;
    for (Job **job = compiler->jobs; job && job < compiler->jobs + compiler->job_count; job++)
        waiting += !(*job)->public.finished && !(*job)->holders && !(*job)->running;
    return taken >= jobs ? 0 : waiting < jobs - taken ? waiting : jobs - taken;
}

Job *queue_next_job(const Compiler *compiler) {
    Job *next = NULL, *anticipated = NULL;
    for (size_t i = 0; i < compiler->job_count; i++) {
        Job *job = compiler->jobs[i];
        if (job->public.finished || job->running)
            continue;
        if (job->holders && (!next || (job->essential && !next->essential)))
            next = job;
        if (!job->holders && !anticipated)
            anticipated = job;
    }
    return next || !queue_spare_work(compiler) ? next : anticipated;
}
