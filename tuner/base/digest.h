/* Content keys (XXH3, 128 bits) and a table indexed by them. They guard against accident, not against forgery. */
#ifndef TUNEFORK_BASE_DIGEST_H
#define TUNEFORK_BASE_DIGEST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* All zero means "none". */
typedef struct {
    uint64_t high, low;
} Digest;

typedef struct {
    char text[33];
} DigestText;

Digest digest_bytes(const void *bytes, size_t length);
/* The digest of `first` followed by something more; order matters. */
Digest digest_join(Digest first, Digest second);
Digest digest_add(Digest first, const char *string);
bool digest_equal(Digest left, Digest right);
bool digest_is_set(Digest digest);
DigestText digest_text(Digest digest);
bool digest_parse(const char *text, Digest *digest);

/* A zeroed DigestMap is empty. */
typedef struct {
    struct DigestSlot *slots;
    size_t count, capacity;
} DigestMap;

/* `value` may be NULL. */
bool digest_map_get(const DigestMap *map, Digest key, size_t *value);
void digest_map_put(DigestMap *map, Digest key, size_t value);
/* Numbers keys from 0 in the order that they are met. Sets `*number`, and says whether the key is new. */
bool digest_map_enrol(DigestMap *map, Digest key, size_t *number);
void digest_map_free(DigestMap *map);

#endif
