#include "base/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/memory.h"

struct DigestSlot {
    Digest key;
    size_t value_plus_one; /* 0 marks an empty slot */
};

Digest digest_bytes(const void *bytes, size_t length) {
    XXH128_hash_t hash = XXH3_128bits(bytes, length);
    return (Digest){hash.high64, hash.low64};
}

Digest digest_join(Digest first, Digest second) {
    const Digest both[] = {first, second};
    return digest_bytes(both, sizeof both);
}

Digest digest_add(Digest first, const char *string) {
    return digest_join(first, digest_bytes(string, strlen(string)));
}

bool digest_equal(Digest left, Digest right) {
    return left.high == right.high && left.low == right.low;
}

bool digest_is_set(Digest digest) {
    return digest.high || digest.low;
}

DigestText digest_text(Digest digest) {
    DigestText text;
    snprintf(text.text, sizeof text.text, "%016" PRIx64 "%016" PRIx64, digest.high, digest.low);
    return text;
}

bool digest_parse(const char *text, Digest *digest) {
    uint64_t halves[2] = {0, 0};
    for (size_t i = 0; i < 32; i++) {
        bool decimal = text[i] >= '0' && text[i] <= '9';
        if (!decimal && (text[i] < 'a' || text[i] > 'f'))
            return false;
        halves[i / 16] = halves[i / 16] << 4 | (uint64_t)(decimal ? text[i] - '0' : text[i] - 'a' + 10);
    }
    *digest = (Digest){halves[0], halves[1]};
    return text[32] == '\0';
}

static struct DigestSlot *find_slot(const DigestMap *map, Digest key) {
    size_t mask = map->capacity - 1;
    /* Keys read from a file need not be well mixed. */
    size_t at = (size_t)((key.low ^ key.high) * 0x9E3779B97F4A7C15U >> 24) & mask;
    while (map->slots[at].value_plus_one && !digest_equal(map->slots[at].key, key))
        at = (at + 1) & mask;
    return &map->slots[at];
}

bool digest_map_get(const DigestMap *map, Digest key, size_t *value) {
    size_t found = map->count ? find_slot(map, key)->value_plus_one : 0;
    if (found && value)
        *value = found - 1;
    return found != 0;
}

static void grow(DigestMap *map) {
    DigestMap larger = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 64};
    larger.slots = memory_new(larger.capacity, sizeof *larger.slots);
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].value_plus_one)
            *find_slot(&larger, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = larger;
}

void digest_map_put(DigestMap *map, Digest key, size_t value) {
    if (4 * map->count >= 3 * map->capacity)
        grow(map);
    struct DigestSlot *slot = find_slot(map, key);
    map->count += !slot->value_plus_one;
    *slot = (struct DigestSlot){key, value + 1};
}

bool digest_map_enrol(DigestMap *map, Digest key, size_t *number) {
    bool is_new = !digest_map_get(map, key, number);
    if (is_new)
        digest_map_put(map, key, *number = map->count);
    return is_new;
}

void digest_map_free(DigestMap *map) {
    free(map->slots);
    *map = (DigestMap){0};
}
