#include "store/gzip.h"

#include <string.h>
#include <zlib.h>

#include "base/file.h"

/* Returns zlib's status: Z_STREAM_END when all is unpacked, Z_BUF_ERROR when the input ends early, Z_OK at the limit.
 */
static int unpack(const Text *packed, size_t limit_bytes, Text *content) {
    enum { GZIP_WRAPPER = 16 };
    z_stream stream = {.next_in = (Bytef *)packed->data, .avail_in = (uInt)packed->length};
    int status = inflateInit2(&stream, GZIP_WRAPPER + MAX_WBITS);
    while (status == Z_OK && content->length <= limit_bytes) {
        Bytef chunk[65536];
        stream.next_out = chunk;
        stream.avail_out = sizeof chunk;
        status = inflate(&stream, Z_NO_FLUSH);
        text_add_bytes(content, chunk, sizeof chunk - stream.avail_out);
        /* Archives that were joined read as one. */
        if (status == Z_STREAM_END && stream.avail_in && *stream.next_in)
            status = inflateReset(&stream);
    }
    inflateEnd(&stream);
    return status;
}

bool gzip_read_text(const char *path, size_t limit_bytes, Text *content, Error *error) {
    if (!file_read(path, limit_bytes, content, error))
        return false;
    if (!text_starts_with(content->data, "\x1F\x8B"))
        return file_accept_text(path, content, error);
    Text packed = *content;
    *content = (Text){0};
    text_add(content, "");
    int status = unpack(&packed, limit_bytes, content);
    text_free(&packed);
    if (content->length > limit_bytes)
        return error_set(error, STATUS_BAD_INPUT, "%s unpacks to more than the limit of %s", path,
                         label_bytes((double)limit_bytes).text);
    if (status != Z_STREAM_END && status != Z_BUF_ERROR)
        return error_set(error, STATUS_BAD_INPUT, "%s is a damaged gzip file", path);
    if (status == Z_BUF_ERROR) {
        warn_user("%s: the gzip file is cut short; reading what is there", path);
        /* Half a number would read as another number. */
        char *last_newline = strrchr(content->data, '\n');
        if (last_newline) {
            last_newline[1] = '\0';
            content->length = (size_t)(last_newline + 1 - content->data);
        }
    }
    return file_accept_text(path, content, error);
}
