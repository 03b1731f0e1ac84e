/* A cluster's shared memory, the mbarriers in it and the transfers that they count. A transfer reads its source and
 * spoils its target at once, and lands only when a thread could not otherwise go on. */
#include <stdlib.h>
#include <string.h>

#include "runtime/grid.h"
#include "runtime/shared_memory.h"

/* An address in another block has that block's rank, plus one, above these bits. */
enum { LOCAL_BITS = 24, LOCAL_MASK = (1 << LOCAL_BITS) - 1 };

typedef struct {
    unsigned arrivals : 15, missing : 15, parity : 1, is_poison : 1;
    int missing_bytes;
} Mbarrier;

unsigned emulator_cluster_rank(void) {
    return running.block->rank;
}

unsigned emulator_cluster_address(unsigned address, unsigned rank) {
    return (rank + 1) << LOCAL_BITS | (address & LOCAL_MASK);
}

static Block *block_at(unsigned address) {
    if (!(address >> LOCAL_BITS))
        return running.block;
    unsigned rank = (address >> LOCAL_BITS) - 1;
    Block *blocks = running.block->cluster->blocks;
    for (Block *block = blocks; block < blocks + running.cluster_size; block++)
        if (block->rank == rank && block->has_started && block->alive_count)
            return block;
    emulator_fault("it reaches into rank %u of its cluster, which need not have started or may have ended", rank);
}

static void *find(unsigned address, size_t bytes, size_t alignment, const char *instruction) {
    const Block *block = block_at(address);
    return shared_find(block == running.block ? NULL : block->saved_shared, address & LOCAL_MASK, bytes, alignment,
                       instruction);
}

void emulator_cluster_load(void *to, unsigned from, unsigned bytes) {
    memcpy(to, find(from, bytes, bytes, "a load"), bytes);
}

void emulator_cluster_store(unsigned to, const void *from, unsigned bytes) {
    memcpy(find(to, bytes, bytes, "a store"), from, bytes);
}

void emulator_mbarrier_init(unsigned address, unsigned arrivals) {
    emulator_cluster_store(address, &(Mbarrier){.arrivals = arrivals, .missing = arrivals}, sizeof(Mbarrier));
}

static Mbarrier *find_barrier(unsigned address) {
    Mbarrier *barrier = find(address, sizeof *barrier, sizeof *barrier, "an mbarrier");
    if (barrier->is_poison)
        emulator_fault("an mbarrier is used before it is initialised");
    return barrier;
}

static void complete_phase(Mbarrier *barrier) {
    if (barrier->missing || barrier->missing_bytes)
        return;
    barrier->missing = barrier->arrivals;
    barrier->parity ^= 1;
}

void emulator_mbarrier_arrive(unsigned address, unsigned expected_bytes) {
    Mbarrier *barrier = find_barrier(address);
    if (!barrier->missing)
        emulator_fault("an mbarrier gets more than its %d arrivals in one phase", barrier->arrivals);
    barrier->missing--;
    barrier->missing_bytes += (int)expected_bytes;
    complete_phase(barrier);
}

void emulator_transfer(unsigned to, const void *from, unsigned bytes, unsigned barrier) {
    Block *block = block_at(to);
    if (block_at(barrier) != block)
        emulator_fault("a transfer's mbarrier is not in the block that it goes to");
    find_barrier(barrier);
    Transfer transfer = {to & LOCAL_MASK, barrier & LOCAL_MASK, memcpy(memory_new(bytes, 1), from, bytes), bytes};
    memset(find(to, bytes, bytes < 16 ? bytes : 16, "a transfer"), POISON_BYTE, bytes);
    ARRAY_PUSH(block->transfers, block->transfer_count, block->transfer_capacity, transfer);
}

typedef struct {
    unsigned address, parity;
} Phase;

static bool phase_has_ended(const void *subject) {
    const Phase *phase = subject;
    Mbarrier *barrier = find_barrier(phase->address);
    Block *block = running.block;
    size_t kept = 0;
    for (size_t i = 0; i < block->transfer_count; i++) {
        Transfer transfer = block->transfers[i];
        if (transfer.barrier != phase->address || barrier->missing || barrier->parity != phase->parity) {
            block->transfers[kept++] = transfer;
            continue;
        }
        memcpy(emulator_shared_pointer(transfer.to), transfer.data, transfer.bytes);
        free(transfer.data);
        barrier->missing_bytes -= (int)transfer.bytes;
        complete_phase(barrier);
    }
    block->transfer_count = kept;
    return barrier->parity != phase->parity;
}

void emulator_mbarrier_wait(unsigned address, unsigned parity) {
    scheduler_wait_until(phase_has_ended, &(Phase){address, parity & 1});
}
