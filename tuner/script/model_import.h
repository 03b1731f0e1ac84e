/* Runs the Python importer, tuner/python/, on a PyTorch model: a .py file, or a .pt2 from torch.export.save. */
#ifndef TUNEFORK_SCRIPT_MODEL_IMPORT_H
#define TUNEFORK_SCRIPT_MODEL_IMPORT_H

#include "base/json.h"

bool model_import_takes(const char *path);
/* A file's name without its folder and ending. */
char *model_import_stem(Arena *arena, const char *path);

/* Returns a temporary folder with STEM.lua and the files that go with it, for file_remove_folder. On failure
 * `uncovered`, a list or NULL, gets the names of the operators that nothing runs. */
const char *model_import(const char *path, const char *stem, cJSON *uncovered, Arena *arena, Error *error);

#endif
