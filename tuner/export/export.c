#include "export/export.h"

#include "space/stored.h"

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

bool export_wants(const ExportRequest *request, const cJSON *record) {
    int precision = text_find(json_string(record, "precision", ""), precision_names, PRECISION_COUNT);
    bool has_shape = !request->shape_count;
    for (size_t i = 0; i < request->shape_count && !has_shape; i++)
        has_shape = stored_has_shape(record, &request->shapes[i]);
    return has_shape && precision >= 0 && (request->precisions[precision] || !export_precision_count(request));
}
