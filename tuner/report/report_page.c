/* The report as one HTML page: the facts as JSON, and the scripts under page/ that draw them. It loads nothing. */
#include "base/clock.h"
#include "base/install.h"
#include "report/report.h"

static const char HEAD[] = "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
                           "<meta http-equiv=\"Content-Security-Policy\" "
                           "content=\"default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'\">\n"
                           "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                           "<title>Tunefork report</title>\n";

static const char *const scripts[] = {
    "tuner/report/page/elements.js", "tuner/report/page/meters.js", "tuner/report/page/charts.js",
    "tuner/report/page/overview.js", "tuner/report/page/trials.js", "tuner/report/page/search.js",
    "tuner/report/page/main.js",
};

static void print_facts(Text *text, const Report *report) {
    SCOPED(json_free) cJSON *facts = cJSON_CreateObject();
    json_set_string(facts, "date", clock_timestamp().text);
    json_set_string(facts, "tunefork", install_version());
    cJSON *results = json_set(facts, "results", cJSON_CreateArray());
    for (size_t i = 0; i < report->count; i++) {
        const ReportItem *item = &report->items[i];
        cJSON *json = json_push(results, item->result ? result_describe(item->result, item->task, item->gpu)
                                                      : cJSON_CreateObject());
        json_set_string(json, "task", item->task);
        json_set_string(json, "gpu", item->gpu);
        for (cJSON *field = item->search->child; field; field = field->next)
            cJSON_AddItemReferenceToObject(json, field->string, field);
    }
    cJSON_AddItemReferenceToObject(facts, "comparison", (cJSON *)report->comparison);
    cJSON_AddItemReferenceToObject(facts, "failures", (cJSON *)report->failures);
    json_print(text, facts, JSON_COMPACT);
}

void report_write_page(FILE *stream, const Report *report) {
    fprintf(stream,
            "%s<style>\n%s</style>\n</head>\n<body>\n"
            "<noscript>This page needs JavaScript. <code>tune report --format markdown</code> does not.</noscript>\n"
            "<script type=\"application/json\" id=\"facts\">",
            HEAD, install_embedded("tuner/report/page/style.css"));
    SCOPED(text_free) Text facts = {0};
    print_facts(&facts, report);
    /* Only a '<' can end the element early, and JSON has one only inside a string. */
    for (size_t i = 0; i < facts.length; i++) {
        if (facts.data[i] == '<')
            fputs("\\u003c", stream);
        else
            fputc_unlocked(facts.data[i], stream);
    }
    fputs("</script>\n<script>\n\"use strict\";\n", stream);
    for (size_t i = 0; i < COUNT_OF(scripts); i++)
        fputs(install_embedded(scripts[i]), stream);
    fputs("</script>\n</body>\n</html>\n", stream);
}
