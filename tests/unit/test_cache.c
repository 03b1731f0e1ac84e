/* The cubin cache's keys and its trimming. */
#include <time.h>
#include <utime.h>

#include "base/file.h"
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

DEFINE_TEST(trimming_takes_the_longest_unused_and_spares_the_recent_and_the_foreign) {
    const char *oldest = write_aged("a.bin", 5), *used_again = write_aged("b.bin", 9), *old = write_aged("c.bin", 3),
               *foreign = write_aged("notes.txt", 99);
    cache_touch(used_again);
    cache_trim(".", 30);
    assert_true(file_exists(oldest));
    cache_trim(".", 29);
    assert_true(!file_exists(oldest) && file_exists(old));
    cache_trim(".", 0);
    assert_true(!file_exists(old) && file_exists(used_again) && file_exists(foreign));
}

RUN_TESTS(TEST(the_key_follows_the_request_and_the_toolchain),
          TEST(trimming_takes_the_longest_unused_and_spares_the_recent_and_the_foreign))
