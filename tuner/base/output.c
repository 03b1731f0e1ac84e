#include "base/output.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"

enum { START_BYTES = 1024 };

/* Patterns for fnmatch. They leave out blanks, which formatters and version control may change. */
static const char *const OWN_STARTS[] = {
    "/[*][*]Generatedbytune[0-9]*",
    "#Generatedbytune[0-9]*",
    "gpu,shape,precision,family,*",
    "{\"schema_version\":\"1.0.0\",\"metadata\":{\"timeunit\":\"milliseconds\",\"task\":*",
    "Tuneforkreport===============*",
    "#Tuneforkreport|task|GPU|*",
    "#Tuneforkreport##Whatfailed*",
    "<!DOCTYPEhtml>*<title>Tuneforkreport</title><style>*",
};

static bool was_generated(const char *path) {
    char start[START_BYTES + 1] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    size_t length = 0, read_bytes = fread(start, 1, START_BYTES, file);
    fclose(file);
    for (size_t i = 0; i < read_bytes; i++)
        if (!isspace((unsigned char)start[i]))
            start[length++] = start[i];
    start[length] = '\0';
    for (size_t i = 0; i < COUNT_OF(OWN_STARTS); i++)
        if (fnmatch(OWN_STARTS[i], start, 0) == 0)
            return true;
    return false;
}

static bool has_bytes(const char *path, const void *bytes, size_t length) {
    SCOPED(text_free) Text old = {0};
    return file_read(path, length, &old, &(Error){0}) && old.length == length && !memcmp(old.data, bytes, length);
}

bool output_write(const char *path, const void *bytes, size_t length, bool force, Error *error) {
    if (text_equal(path, "-")) {
        fwrite(bytes, 1, length, stdout);
        return true;
    }
    struct stat facts;
    if (!force && stat(path, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_size > 0 && !was_generated(path) &&
        !has_bytes(path, bytes, length))
        return error_set(error, STATUS_BAD_INPUT,
                         "%s exists, and is not an export or a report of tune; choose another name, or replace it "
                         "with --force",
                         path);
    return file_replace(path, bytes, length, FILE_DURABLE, error);
}
