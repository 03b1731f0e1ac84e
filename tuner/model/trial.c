#include "model/trial.h"

#include <ctype.h>

const char *const outcome_names[OUTCOME_COUNT] = {"timed",   "rejected", "compile_error", "compile_timeout",
                                                  "refused", "fault",    "hang",          "wrong"};

/* Finer than any timer's noise. */
enum { SPAN_DIGITS = 6 };

Trial trial_failure(Outcome outcome, const char *detail) {
    return (Trial){.outcome = outcome, .detail = detail, .warnings = ""};
}

Digest trial_cause(const Trial *trial) {
    SCOPED(text_free) Text words = {0};
    text_format(&words, "%d ", trial->outcome);
    for (const char *at = trial->detail; *at && *at != '\n'; at++)
        if (isalpha((unsigned char)*at) && !(*at == 'e' && at > trial->detail && isdigit((unsigned char)at[-1])))
            text_add_bytes(&words, at, 1);
    return digest_bytes(words.data, words.length);
}

void trial_encode(const Trial *trial, cJSON *object) {
    json_set_string(object, "outcome", outcome_names[trial->outcome]);
    if (*trial->detail)
        json_set_string(object, "detail", trial->detail);
    if (trial->outcome == OUTCOME_TIMED) {
        json_set_rounded(object, "span_ns", trial->timing.span_ns, SPAN_DIGITS);
        json_set_rounded(object, "low_ns", trial->timing.low_ns, SPAN_DIGITS);
        json_set_rounded(object, "high_ns", trial->timing.high_ns, SPAN_DIGITS);
        json_set_rounded(object, "spread_ns", trial->timing.spread_ns, 3);
        json_set_integer(object, "samples", (int64_t)trial->timing.samples);
        energy_encode(&trial->energy, object);
        json_set_rounded(object, "error", trial->error, 2);
    }
    if (trial->resources.registers) {
        json_set_integer(object, "registers", trial->resources.registers);
        json_set_integer(object, "spill_bytes", trial->resources.spill_bytes);
        json_set_integer(object, "shared_bytes", trial->resources.shared_bytes);
    }
    if (trial->resources.occupancy > 0)
        json_set_rounded(object, "occupancy", trial->resources.occupancy, 3);
    if (*trial->warnings)
        json_set_string(object, "warnings", trial->warnings);
}

static const char *optional_string(Decoder *decoder, const cJSON *json, const char *key) {
    return json_get(json, key) ? decode_string(decoder, json, key) : "";
}

void trial_decode(Decoder *decoder, const cJSON *json, Trial *trial) {
    *trial = (Trial){.outcome = (Outcome)decode_choice(decoder, json, "outcome", outcome_names, OUTCOME_COUNT)};
    trial->detail = optional_string(decoder, json, "detail");
    trial->warnings = optional_string(decoder, json, "warnings");
    if (trial->outcome == OUTCOME_TIMED) {
        trial->timing.span_ns = decode_number(decoder, json, "span_ns");
        if (trial->timing.span_ns <= 0)
            decode_fail(decoder, "span_ns", "above zero");
        trial->timing.low_ns = decode_number(decoder, json, "low_ns");
        trial->timing.high_ns = decode_number(decoder, json, "high_ns");
        trial->timing.spread_ns = decode_number(decoder, json, "spread_ns");
        trial->timing.samples = (size_t)decode_size(decoder, json, "samples");
        trial->energy = energy_decode(decoder, json);
        trial->error = json_number(json, "error", 0);
    }
    if (json_get(json, "registers")) {
        trial->resources.registers = decode_size(decoder, json, "registers");
        trial->resources.spill_bytes = decode_size(decoder, json, "spill_bytes");
        trial->resources.shared_bytes = decode_size(decoder, json, "shared_bytes");
    }
    trial->resources.occupancy = json_number(json, "occupancy", 0);
}
