#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/install.h"
#include "support/run.h"

static const char *read_error(const char *path, size_t limit_bytes) {
    Error error = {0};
    Text content = {0};
    file_read_text(path, limit_bytes, &content, &error);
    text_free(&content);
    return arena_string(test_arena(), error.message);
}

DEFINE_TEST(a_file_that_cannot_be_read_is_named_with_the_cause) {
    assert_contains(read_error("absent", 9), "cannot read absent: No such file");
    assert_contains(read_error(".", 9), "Is a directory");
    assert_string_equal(read_error(test_write("five", "12345"), 5), "");
    assert_contains(read_error("five", 4), "five is larger than the limit of 4 bytes");
    assert_contains(read_error("/dev/zero", MEGABYTES(1)), "limit of 1 MB");
    assert_contains(read_error(test_write("wide", "\xFF\xFEx"), 9), "UTF-16");
    assert_status(RUN("sh", "-c", "printf 'a\\0b' >binary"), 0);
    assert_contains(read_error("binary", 9), "is binary");
}

DEFINE_TEST(a_failed_write_leaves_the_old_file_and_no_draft) {
    test_write("kept", "old");
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, usual.rlim_max});
    Error error;
    bool done = file_replace("kept", "much longer", 11, FILE_DURABLE, &error);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_false(done);
    assert_contains(error.message, "cannot write kept: File too large");
    assert_string_equal(test_read("kept"), "old");
    assert_string_equal(RUN("ls", "-A").out, "kept\n");
}

DEFINE_TEST(replacing_goes_through_links_and_pipes) {
    test_write("a b/caf\xC3\xA9", "old");
    assert_int_equal(symlink("a b/caf\xC3\xA9", "link"), 0);
    test_write("link", "new");
    assert_string_equal(test_read("a b/caf\xC3\xA9"), "new");

    assert_int_equal(mkfifo("pipe", 0600), 0);
    Process *reader = START("cat", "pipe");
    test_write("pipe", "through");
    assert_string_equal(process_finish(reader).out, "through");
}

DEFINE_TEST(replacing_keeps_the_permissions) {
    struct stat facts;
    assert_int_equal(chmod(test_write("shared", "old"), 0660), 0);
    assert_int_equal(stat(test_write("shared", "new"), &facts), 0);
    assert_int_equal(facts.st_mode & ACCESSPERMS, 0660);
}

DEFINE_TEST(folders_are_made_and_listed) {
    Error error;
    assert_true(file_make_folders("top//b/", &error));
    test_write("top/a", "");
    test_write("top/.hidden", "");
    size_t count = 0;
    char **names = file_list(test_arena(), "top", &count);
    assert_int_equal(count, 2);
    assert_string_equal(names[0], "a");
    assert_true(file_exists("top/a") && !file_exists("top/b") && file_is_folder("top/b"));
    assert_false(file_make_folders("top/a/below", &error));
    assert_contains(error.message, "top/a/below: Not a directory");
    file_list(test_arena(), "absent", &count);
    assert_int_equal(count, 0);
}

DEFINE_TEST(a_lock_excludes_others_until_it_is_closed) {
    int held = file_lock("lock", LOCK_EX), other = open("lock", O_RDONLY);
    assert_int_equal(flock(other, LOCK_SH | LOCK_NB), -1);
    close(held);
    assert_int_equal(flock(other, LOCK_SH | LOCK_NB), 0);
    close(other);
    assert_int_equal(file_lock("absent/lock", LOCK_EX), -1);
    assert_int_equal(errno, ENOENT);
}

DEFINE_TEST(paths_are_joined_and_split) {
    Arena *arena = test_arena();
    assert_string_equal(path_join(arena, "a/", "b"), "a/b");
    assert_string_equal(path_join(arena, "a", "/b"), "/b");
    assert_string_equal(path_folder(arena, "/a"), "/");
    assert_string_equal(path_folder(arena, "a"), ".");
    assert_string_equal(path_name("a/b.lua"), "b.lua");
    assert_null(path_resolve(arena, "absent"));
}

DEFINE_TEST(the_cache_follows_the_environment) {
    test_setenv("HOME", "/home/user");
    test_setenv("XDG_CACHE_HOME", "/shared");
    assert_string_equal(install_cache(test_arena()), test_path(".cache"));
    test_setenv("TUNEFORK_CACHE", "");
    assert_string_equal(install_cache(test_arena()), "/shared/tunefork");
    test_setenv("XDG_CACHE_HOME", NULL);
    assert_string_equal(install_cache(test_arena()), "/home/user/.cache/tunefork");
}

DEFINE_TEST(embedded_files_are_their_sources) {
    assert_non_null(embedded_files[0].name);
    for (const EmbeddedFile *file = embedded_files; file->name; file++)
        assert_string_equal(install_embedded(file->name), test_read(install_data(test_arena(), file->name)));
    assert_null(install_embedded("absent.lua"));
}

RUN_TESTS(TEST(a_file_that_cannot_be_read_is_named_with_the_cause),
          TEST(a_failed_write_leaves_the_old_file_and_no_draft), TEST(replacing_goes_through_links_and_pipes),
          TEST(replacing_keeps_the_permissions), TEST(folders_are_made_and_listed),
          TEST(a_lock_excludes_others_until_it_is_closed), TEST(paths_are_joined_and_split),
          TEST(the_cache_follows_the_environment), TEST(embedded_files_are_their_sources))
