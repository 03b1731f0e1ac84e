#include "support/net.h"

#include <string.h>

void net_write(const char *changes) {
    toy_write("", "");
    test_write("net.lua", test_read(test_data("data/stages/net.lua")));
    test_write("toy.lua", test_format("local net = require 'net'\n%s\nreturn net.task()\n", changes));
    test_setenv("FAKE_SPANS", "steps");
}

int net_choice(const cJSON *entry, const char *problem) {
    for (const cJSON *choice = test_json_at(entry, "stages")->child; choice; choice = choice->next)
        if (strstr(test_json_text(json_get(choice, "problems")), problem))
            return test_json_at(choice, "config.v")->valueint;
    fail_msg("nothing was chosen for %s in %s", problem, test_json_text(entry));
    return 0;
}

cJSON *net_trials(const char *problem) {
    cJSON *trials = toy_trials();
    for (cJSON *trial = trials->child, *next; trial; trial = next) {
        next = trial->next;
        if (!text_equal(json_string(trial, "stage", ""), problem))
            cJSON_Delete(cJSON_DetachItemViaPointer(trials, trial));
    }
    return trials;
}
