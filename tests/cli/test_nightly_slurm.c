/* What a night asks of Slurm, and of which cluster, against stand-ins for its commands. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "support/toy.h"

#define NIGHT(...) TUNE("nightly", "nightly.lua", __VA_ARGS__)

static void write_manifest(const char *architectures) {
    test_write("nightly.lua", test_format("return { scheduler = 'slurm', options = { '--jobs=1' }, tasks = { 'toy' },"
                                          "architectures = { %s } }",
                                          architectures));
}

static void set_up(const char *architectures) {
    static const char *const programs[] = {"bin/sbatch", "bin/squeue", "bin/scancel"};
    static const char *const variables[] = {"SBATCH_CLUSTERS", "SLURM_CLUSTERS"};
    toy_write("{ 5000 }", "");
    for (size_t i = 0; i < COUNT_OF(programs); i++)
        assert_status(RUN("chmod", "+x", test_write(programs[i], test_read(test_data("data/nightly/slurm.sh")))), 0);
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        test_setenv(variables[i], NULL);
    test_setenv("PATH", test_format("%s:%s", test_path("bin"), getenv("PATH")));
    test_write("slurm.log", "");
    write_manifest(architectures);
}

static void interrupt_night(const char *awaited) {
    Process *night = START_TUNE("nightly", "nightly.lua");
    process_await(night, "slurm.log", awaited, 2);
    assert_int_equal(kill(night->id, SIGTERM), 0);
    assert_status(process_finish(night), 130);
}

DEFINE_TEST(jobs_are_watched_and_cancelled_on_their_own_cluster) {
    static const char *const ways[] = {"'--clusters=far'", "'--clusters', 'far'", "'-M', 'far'", "'-Mfar'", ""};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        set_up(test_format("a = { sbatch = { %s } }", ways[i]));
        test_setenv("SBATCH_CLUSTERS", *ways[i] ? "other" : "far");
        interrupt_night("squeue far");
        assert_contains(test_read("slurm.log"), "scancel far 3 2 1\n");
        assert_lacks(test_read("slurm.log"), "home");
        assert_lacks(test_read("slurm.log"), "other");
    }
}

DEFINE_TEST(a_job_follows_the_one_before_it_to_the_cluster_that_slurm_chose) {
    set_up("a = { sbatch = { '--clusters=east,west' } }");
    test_write("drain", "");
    assert_contains(NIGHT(NULL).out, "1 added");
    assert_string_equal(test_read("slurm.log"), "squeue east,west\nsbatch east 1 \nsbatch east 2 afterany:1\n"
                                                "sbatch east 3 afterany:2\nsqueue east\nsqueue east\n");
}

DEFINE_TEST(the_report_of_several_clusters_waits_for_all_of_them) {
    set_up("a = { gpu = 0 }, b = { gpu = 1, sbatch = { '-Mfar' } }");
    test_setenv("FAKE_GPUS", "sm_90,sm_80");
    assert_fails(NIGHT("--detach"), 2, "run without --detach");
    assert_contains(test_read("slurm.log"), "scancel home 2 1\nscancel far 2 1\n");
    test_write("drain", "");
    assert_status(NIGHT(NULL), 0);
    assert_contains(test_read("slurm.log"), "squeue far\nsqueue home\nsqueue far\nsbatch home 5 \n");
}

DEFINE_TEST(a_refused_job_cancels_the_others_where_they_are) {
    set_up("a = { sbatch = { '-Mfar' } }, b = { sbatch = { '--partition=absent' } }");
    assert_fails(NIGHT(NULL), 3, "architecture b: invalid partition");
    assert_contains(test_read("slurm.log"), "scancel far 2 1\n");
}

DEFINE_TEST(a_detached_night_is_found_on_a_cluster_that_is_no_longer_named) {
    set_up("a = {}");
    test_setenv("SBATCH_CLUSTERS", "far");
    assert_status(NIGHT("--detach"), 0);
    test_setenv("SBATCH_CLUSTERS", NULL);
    assert_fails(NIGHT("--detach"), 2, "--clusters=far");
    assert_int_equal(unlink("queue.far"), 0);
    assert_status(NIGHT("--detach"), 0);
}

DEFINE_TEST(variables_hide_no_job_and_spare_none) {
    set_up("a = {}");
    test_setenv("SQUEUE_STATES", "running");
    test_setenv("SQUEUE_PARTITION", "debug");
    test_setenv("SCANCEL_STATE", "running");
    interrupt_night("squeue home");
    assert_false(file_exists("queue.home"));
    assert_status(NIGHT("--detach"), 0);
    assert_fails(NIGHT("--detach"), 2, "still queued");
}

RUN_TESTS(TEST(jobs_are_watched_and_cancelled_on_their_own_cluster),
          TEST(a_job_follows_the_one_before_it_to_the_cluster_that_slurm_chose),
          TEST(the_report_of_several_clusters_waits_for_all_of_them),
          TEST(a_refused_job_cancels_the_others_where_they_are),
          TEST(a_detached_night_is_found_on_a_cluster_that_is_no_longer_named),
          TEST(variables_hide_no_job_and_spare_none))
