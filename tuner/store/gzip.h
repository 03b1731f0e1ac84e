/* Text files that may be compressed with gzip, whatever they are called. */
#ifndef TUNEFORK_STORE_GZIP_H
#define TUNEFORK_STORE_GZIP_H

#include "base/text.h"

/* As file_read_text; the limit also holds for what is unpacked. Of an archive that is cut short it gives the whole
 * lines that are there, with a warning. */
bool gzip_read_text(const char *path, size_t limit_bytes, Text *content, Error *error);

#endif
