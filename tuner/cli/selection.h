/* The options that several commands share: which script, and which of its shapes, precisions, families and values. */
#ifndef TUNEFORK_CLI_SELECTION_H
#define TUNEFORK_CLI_SELECTION_H

#include "cli/command.h"
#include "model/result.h"
#include "schedule/finals/sanitize.h"
#include "schedule/workers.h"
#include "script/space.h"

/* clang-format off */
#define OPTION_SPACE {"--space", "FILE", "a script, a PyTorch model, a T1 file, or a shipped script's name", false}
#define OPTION_SHAPE {"--shape", "NAME|k=v,...", "a named shape, sizes, NAME,k=v, or a range such as m=1..8192; may be repeated (default: all)", true}
#define OPTION_FAMILY {"--family", "NAME", "only this kernel family; may be repeated", true}
#define OPTION_SET {"--set", "PARAM=V,V", "only these values of a parameter; may be repeated", true}
#define OPTION_WEIGHTS {"--weights", "FILE|DIR", "real weights: a safetensors file, index or folder, or a folder of NAME.npy", false}
#define OPTION_JOBS {"--jobs", "N", "compile workers (default: one a core)", false}
#define OPTION_COMPILE_TIMEOUT {"--compile-timeout", "TIME", "for one compile (default: 2m, less when the others are quick)", false}
#define OPTION_KERNEL_TIMEOUT {"--kernel-timeout", "TIME", "a variant that runs longer has hung (default: 5s)", false}
#define OPTION_DEVICE_TIMEOUT {"--device-timeout", "TIME", "a GPU that is silent for longer has failed (default: 60s)", false}
#define OPTION_PRECISION {"--precision", "CLASS", "fp32, tf32, fp16, bf16, fp64, a list, or all (default: by the tensors' types)", true}
#define OPTION_SANITIZE {"--sanitize", NULL, "fail, rather than warn, if compute-sanitizer cannot check the finalists", false}
#define OPTION_NO_SANITIZE {"--no-sanitize", NULL, "leave compute-sanitizer out; results say so", false}
#define OPTION_FROM {"--from", "DIR", "where the results are (default: reports)", false}
#define OPTION_FORCE {"--force", NULL, "replace PATH even if tune did not write it", false}
#define OPTION_THRESHOLD {"--threshold", "PERCENT", "a smaller change is noise (default: 3; doubled for a throttled GPU)", false}
#define OPTION_JSON {"--json", NULL, "print JSON", false}
/* clang-format on */

typedef struct {
    Space *space;
    cJSON *uncovered; /* the operators for which a model could not be loaded */
    Shape *shapes;
    size_t shape_count;
    DigestMap shape_keys; /* of those */
    bool precisions[PRECISION_COUNT];
    bool shapes_given, precisions_given; /* otherwise every named shape, and the class of its tensors */
    bool all_precisions;                 /* "all": fp32, tf32, fp16 and that class */
    Workload *workloads;
    size_t workload_count;
} Selection;

/* Reads whichever of --space, --shape, --precision, --family, --set and --weights the command has. Release it even on
 * failure. */
bool selection_read(Selection *selection, const Arguments *arguments, Arena *arena, Error *error);
/* Fills in `workloads`: each shape in each of its classes, the strictest first. */
bool selection_list_workloads(Selection *selection, Arena *arena, Error *error);
void selection_release(Selection *selection);

/* Whether a stored result is at one of the shapes and precisions asked for; any is, where none was named. */
bool selection_covers(const Selection *selection, const Result *result);

/* --sanitize and --no-sanitize. */
bool selection_read_sanitizing(const Arguments *arguments, Sanitizing *sanitizing, Error *error);
/* --threshold, as a percentage. */
bool selection_read_threshold(const Arguments *arguments, double *percent, Error *error);
/* --jobs and --compile-timeout. */
bool selection_read_compiler(const Arguments *arguments, CompilerSettings *settings, Error *error);
/* Those, --gpu (0 when it is not given) and the GPU's timeouts. */
bool selection_read_workers(const Arguments *arguments, WorkerSettings *settings, Arena *arena, Error *error);

#endif
