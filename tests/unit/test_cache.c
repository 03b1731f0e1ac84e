/* The cache: its keys, whose it is, and its trimming. */
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <utime.h>

#include "base/cache_folder.h"
#include "base/file.h"
#include "base/install.h"
#include "base/temporary.h"
#include "compile/cache.h"
#include "support/test.h"

DEFINE_TEST(the_key_follows_the_request_and_the_toolchain) {
    Digest key = cache_key(test_json("{\"target\":\"sm_90a\"}"), "13.0.88");
    assert_true(digest_equal(key, cache_key(test_json("{ \"target\": \"sm_90a\" }"), "13.0.88")));
    assert_false(digest_equal(key, cache_key(test_json("{\"target\":\"sm_80\"}"), "13.0.88")));
    assert_false(digest_equal(key, cache_key(test_json("{\"target\":\"sm_90a\"}"), "13.0.48")));
    assert_true(text_starts_with(cache_path(test_arena(), cache_folder(test_arena()), key), test_path(".cache/")));
}

static const char *write_aged(const char *name, time_t days) {
    const char *path = test_write(name, "ten bytes.");
    time_t used = time(NULL) - days * 24 * 3600;
    assert_int_equal(utime(path, &(struct utimbuf){used, used}), 0);
    return path;
}

static const char *name_of(const char *form, const char *word) {
    return test_format(form, digest_text(digest_add((Digest){0}, word)).text);
}

DEFINE_TEST(trimming_takes_the_longest_unused_and_spares_the_recent_and_the_foreign) {
    const char *oldest = write_aged(name_of("%s.bin", "a"), 5), *used_again = write_aged(name_of("%s.bin", "b"), 9),
               *old = write_aged(name_of("%s", "c"), 3), *foreign = write_aged("notes.bin", 99),
               *left_over = write_aged(name_of(".%s.bin.host.7.tmp", "d"), 2),
               *being_written = write_aged(name_of(".%s.bin.host.8.tmp", "e"), 0);
    cache_folder_touch(used_again);
    cache_folder_trim(".", 30, 3600);
    assert_true(file_exists(oldest) && !file_exists(left_over));
    cache_folder_trim(".", 29, 3600);
    assert_true(!file_exists(oldest) && file_exists(old));
    cache_folder_trim(".", 0, 3600);
    assert_true(!file_exists(old) && file_exists(used_again) && file_exists(foreign) && file_exists(being_written));
}

static const char *make_folder(const char *name, mode_t mode) {
    assert_true(mkdir(name, 0) == 0 && chmod(name, mode) == 0);
    return test_path(name);
}

static mode_t mode_of(const char *path) {
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    return facts.st_mode & ALLPERMS;
}

DEFINE_TEST(a_cache_in_a_public_folder_is_private) {
    const char *public = make_folder("tmp", 01777), *own = test_format("tunefork-cache-%d", (int)geteuid());
    Error error;
    test_setenv("TUNEFORK_CACHE", "tmp/deep/cache/");
    assert_true(cache_folder_claim(&error));
    assert_int_equal(mode_of("tmp/deep/cache"), 0700);
    test_setenv("TUNEFORK_CACHE", make_folder("tmp/open", 0775));
    assert_true(cache_folder_claim(&error));
    assert_int_equal(mode_of("tmp/open"), 0700);

    const char *const variables[] = {"TUNEFORK_CACHE", "XDG_CACHE_HOME", "HOME"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        test_setenv(variables[i], public);
        const char *cache = install_cache(test_arena());
        assert_string_equal(cache, path_join(test_arena(), public, own));
        assert_true(cache_folder_claim(&error));
        assert_true(mode_of(cache) == 0700 && mode_of(public) == 01777 && rmdir(cache) == 0);
        test_setenv(variables[i], NULL);
    }
    assert_string_equal(install_cache(test_arena()), path_join(test_arena(), "/tmp", own));
}

DEFINE_TEST(a_cache_in_a_public_folder_that_is_anothers_is_refused) {
    make_folder("tmp", 01777);
    /* Only root can give a folder away; anyone else finds root's. */
    const char *theirs = geteuid() ? "/usr" : make_folder("theirs", 0755);
    assert_true(geteuid() || chown(theirs, 1, 1) == 0);
    mode_t before = mode_of(theirs);
    assert_int_equal(symlink(theirs, "tmp/cache"), 0);
    test_setenv("TUNEFORK_CACHE", "tmp/cache");
    Error error;
    assert_false(cache_folder_claim(&error));
    assert_contains(error.message, "tmp/cache is under a folder that anyone may write in, and belongs to another user");
    assert_int_equal(mode_of(theirs), before);
}

DEFINE_TEST(a_temporary_folder_goes_once_no_process_has_it) {
    test_setenv("TMPDIR", test_path("."));
    const char *held = temporary_name(test_arena(), "a"), *left = temporary_name(test_arena(), "b"),
               *fresh = temporary_name(test_arena(), "b"), *foreign = test_path("tunefork-results");
    assert_true(temporary_claim(held, &(Error){0}));
    const char *const folders[] = {held, left, fresh, foreign};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        assert_true(file_make_folders(path_join(test_arena(), folders[i], "inner"), &(Error){0}));
        assert_int_equal(utime(folders[i], folders[i] == fresh ? NULL : &(struct utimbuf){0}), 0);
    }
    assert_true(temporary_claim(temporary_name(test_arena(), "a"), &(Error){0}));
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        assert_int_equal(file_is_folder(folders[i]), folders[i] != left);
}

RUN_TESTS(TEST(a_temporary_folder_goes_once_no_process_has_it), TEST(the_key_follows_the_request_and_the_toolchain),
          TEST(trimming_takes_the_longest_unused_and_spares_the_recent_and_the_foreign),
          TEST(a_cache_in_a_public_folder_is_private), TEST(a_cache_in_a_public_folder_that_is_anothers_is_refused))
