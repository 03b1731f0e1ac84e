/* What `nvcc -E` writes: C++ with lines such as `# 12 "name" 1`, which say where the text is from. */
#ifndef TUNEFORK_COMPILE_PREPROCESSED_H
#define TUNEFORK_COMPILE_PREPROCESSED_H

#include "base/text.h"

/* The files with absolute paths that it was made from. */
const char **preprocessed_headers(const char *text, Arena *arena, size_t *count);
/* The offset of the marker after which no file but these is read; 0 if there is none. */
size_t preprocessed_end_of_includes(const char *text, const char *const *files, size_t count);
/* Empties `main` and the host functions that launch kernels, and then drops the kernels that nothing else names. A
 * file may instantiate dozens, and each variant would compile them all. Not for relocatable code, whose kernels launch
 * others. Lines keep their numbers. */
void preprocessed_prune(Text *text);

#endif
