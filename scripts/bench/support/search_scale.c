/* The default strategy's time and memory in a made-up space of 1e20 configurations, fresh and after resuming many
 * trials. Prints a JSON array; bench/search.py builds and runs it. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "search/search.h"

enum { PARAMETERS = 20, VALUES = 10 };

static double made_up_cost(const Config *config) {
    double cost = 1 + (double)(config_digest(config).low % 100) / 100;
    for (size_t i = 1; i < PARAMETERS; i++)
        cost += abs(config->positions[i] - config->positions[i - 1]) + abs(config->positions[i] - 6);
    return cost;
}

static void measure(Domain *domain, size_t resumed, size_t trials, cJSON *row) {
    Error error;
    Search *search = search_create(&(SearchSetup){NULL, &domain, 1, 1, resumed + trials}, &error);
    Config config;
    Random random = {1};
    double start_s = clock_now_s();
    for (size_t i = 0; i < resumed && domain_sample(domain, &random, &config); i++)
        search_observe(search, &config, made_up_cost(&config));
    double resumed_s = clock_now_s();
    while (search_propose(search, &config))
        search_observe(search, &config, made_up_cost(&config));
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    json_set_integer(row, "resumed", (int64_t)resumed);
    json_set_integer(row, "trials", (int64_t)trials);
    json_set_number(row, "resuming_s", resumed_s - start_s);
    json_set_number(row, "ms_a_trial", 1e3 * (clock_now_s() - resumed_s) / (double)trials);
    json_set_number(row, "peak_megabytes", (double)usage.ru_maxrss / 1024);
    search_free(search);
}

int main(void) {
    Value values[VALUES];
    for (size_t i = 0; i < VALUES; i++)
        values[i] = (Value){.number = (double)i};
    Parameter parameters[PARAMETERS];
    for (size_t i = 0; i < PARAMETERS; i++)
        parameters[i] = (Parameter){"", values, .value_count = VALUES};
    Family family = {.name = "", .parameters = parameters, .parameter_count = PARAMETERS};
    Domain *domain = domain_create(&family, 0, NULL, 0);
    cJSON *rows = cJSON_CreateArray();
    measure(domain, 0, 200, json_push(rows, cJSON_CreateObject()));
    measure(domain, 0, 10000, json_push(rows, cJSON_CreateObject()));
    measure(domain, 1000000, 1000, json_push(rows, cJSON_CreateObject()));
    json_print_line(rows, JSON_COMPACT);
    cJSON_Delete(rows);
    domain_free(domain);
    return 0;
}
