/* A T1 file's Python, as a parameter's values when it starts with a bracket, and otherwise as a condition. */
#include "support.h"

void fuzz_one(const char *input, size_t length, Arena *arena) {
    (void)length;
    cJSON *string = cJSON_CreateString(input);
    Text quoted = {0}, file = {0};
    json_print(&quoted, string, JSON_COMPACT);
    text_format(&file,
                "{\"ConfigurationSpace\": {\"TuningParameters\": ["
                "{\"Name\": \"x\", \"Type\": \"int\", \"Values\": %s},"
                "{\"Name\": \"y\", \"Type\": \"float\", \"Values\": \"[0.5, -2.0]\"},"
                "{\"Name\": \"z\", \"Type\": \"string\", \"Values\": \"['a', '']\"}],"
                "\"Conditions\": [{\"Expression\": %s}]}}",
                *input == '[' ? quoted.data : "\"[0, 3]\"", *input == '[' ? "\"True\"" : quoted.data);
    Error error;
    fuzz_use_space(space_load(fuzz_write("t1.json", file.data, file.length), &error), arena, &error);
    text_free(&quoted);
    text_free(&file);
    cJSON_Delete(string);
}
