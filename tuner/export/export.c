#include "export/export.h"

const ExportFormat export_formats[] = {
    {"c", export_c},     {"cuda", export_cuda}, {"torch", export_torch}, {"defines", export_defines}, {"t4", export_t4},
    {"csv", export_csv}, {NULL, NULL},
};
