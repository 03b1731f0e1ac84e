#include "export/export.h"

const ExportFormat export_formats[] = {
    {"c", export_c},     {"cuda", export_cuda}, {"torch", export_torch}, {"defines", export_defines}, {"t4", export_t4},
    {"csv", export_csv}, {NULL, NULL},
};

size_t export_precision_count(const ExportRequest *request) {
    size_t count = 0;
    for (size_t i = 0; i < PRECISION_COUNT; i++)
        count += request->precisions[i];
    return count;
}
