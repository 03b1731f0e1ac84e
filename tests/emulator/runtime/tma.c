/* Bulk copies, with and without a tensor map. */
#include "runtime/tma.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/grid.h"
#include "runtime/shared_memory.h"

enum { TILE_ALIGNMENT_BYTES = 128 };

void emulator_bulk_load(unsigned to, const void *from, unsigned bytes, unsigned barrier, unsigned ranks) {
    if ((uintptr_t)from % 16 || bytes % 16)
        emulator_fault("a bulk copy's address or size is no multiple of 16");
    if (!ranks)
        emulator_transfer(to, from, bytes, barrier);
    for (; ranks; ranks &= ranks - 1)
        emulator_transfer(emulator_cluster_address(to, __builtin_ctz(ranks)), from, bytes,
                          emulator_cluster_address(barrier, __builtin_ctz(ranks)));
}

/* Returns the size of the box. */
static unsigned check_copy(const TmaMap *map, int dimensions, const int *corner, unsigned address) {
    if (dimensions != map->dimensions)
        emulator_fault("TMA gets %d coordinates for a map of %d dimensions", dimensions, map->dimensions);
    if (corner[0] * map->strides_bytes[0] % 16)
        emulator_fault("TMA's innermost coordinate, %d, does not fall on a multiple of 16 bytes", corner[0]);
    unsigned bytes = (unsigned)map->strides_bytes[0];
    for (int i = 0; i < dimensions; i++)
        bytes *= map->box[i];
    shared_find(NULL, address, bytes, TILE_ALIGNMENT_BYTES, "TMA");
    return bytes;
}

static uint32_t round_to_tf32(uint32_t bits) {
    bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    return (is_nan ? 0x7FFFFFFF : bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFU;
}

static void load_element(const TmaMap *map, void *to, const void *from) {
    size_t bytes = (size_t)map->strides_bytes[0];
    if (from)
        memcpy(to, from, bytes);
    else
        memset(to, map->fills_with_nan ? POISON_BYTE : 0, bytes);
    if (map->rounds_to_tf32)
        *(uint32_t *)to = round_to_tf32(*(uint32_t *)to);
}

/* Between the tensor and `tile`, which stands for the `bytes` of shared memory at `address`. */
static void copy_box(const TmaMap *map, const int *corner, unsigned char *tile, unsigned address, unsigned bytes,
                     bool is_load) {
    unsigned element_bytes = (unsigned)map->strides_bytes[0], row_bytes = map->box[0] * element_bytes;
    for (unsigned row = 0; row < bytes / row_bytes; row++) {
        bool is_inside = true;
        int64_t row_start = 0;
        for (unsigned i = 1, rest = row; i < map->dimensions; rest /= map->box[i++]) {
            int64_t coordinate = corner[i] + (int64_t)(rest % map->box[i]) * map->steps[i];
            is_inside &= coordinate >= 0 && coordinate < map->extents[i];
            row_start += coordinate * map->strides_bytes[i];
        }
        for (int64_t x = corner[0], offset = row * row_bytes; x < corner[0] + map->box[0];
             x++, offset += element_bytes) {
            unsigned char *near = tile + (shared_swizzle(address + offset, map->swizzle_bytes) - address);
            unsigned char *far =
                is_inside && x >= 0 && x < map->extents[0] ? map->address + row_start + x * element_bytes : NULL;
            if (is_load)
                load_element(map, near, far);
            else if (far)
                memcpy(far, near, element_bytes);
        }
    }
}

void emulator_tma_load(unsigned to, const void *map, int dimensions, const int *corner, unsigned barrier,
                       unsigned ranks) {
    unsigned bytes = check_copy(map, dimensions, corner, to);
    unsigned char *tile = memory_new(bytes, 1);
    copy_box(map, corner, tile, to, bytes, true);
    emulator_bulk_load(to, tile, bytes, barrier, ranks);
    free(tile);
}

static void finish_store(const Deferred *store) {
    if (!digest_equal(store->digest, digest_bytes(store->from, store->bytes)))
        emulator_fault("shared memory changed while a TMA store was reading it");
}

void emulator_tma_store(const void *map, int dimensions, const int *corner, unsigned from) {
    unsigned bytes = check_copy(map, dimensions, corner, from);
    unsigned char *tile = emulator_shared_pointer(from);
    copy_box(map, corner, tile, from, bytes, false);
    deferred_add(EMULATOR_STORES,
                 (Deferred){.finish = finish_store, .from = tile, .bytes = bytes, .digest = digest_bytes(tile, bytes)});
}
