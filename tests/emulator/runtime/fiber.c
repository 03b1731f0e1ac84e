#include "runtime/fiber.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "base/memory.h"

enum { STACK_BYTES = 1 << 20, GUARD_BYTES = 1 << 16 };

#ifdef __x86_64__
/* swapcontext makes a system call, which is thirty times the cost of this. */
typedef void *Context;
void switch_context(Context *from, const Context *to);
__asm__(".pushsection .text\n"
        "switch_context:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov (%rsi), %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "ret\n"
        ".popsection");

/* Lays out what switch_context pops: six registers and where to go, below the return address of a call. */
static void make_context(Context *context, char *stack, size_t bytes, void (*body)(void)) {
    void (**top)(void) = (void (**)(void))(stack + bytes);
    top[-2] = body;
    *context = top - 8;
}
#else
typedef ucontext_t Context;
#define switch_context swapcontext

static void make_context(Context *context, char *stack, size_t bytes, void (*body)(void)) {
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    makecontext(context, body, 0);
}
#endif

struct Fiber {
    Context context;
    Fiber *next_idle;
};

static Fiber host, *idle;

Fiber *fiber_of_host(void) {
    return &host;
}

Fiber *fiber_take(void (*body)(void)) {
    static size_t made;
    Fiber *fiber = idle;
    if (fiber) {
        idle = fiber->next_idle;
        return fiber;
    }
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED || mprotect(stack, GUARD_BYTES, PROT_NONE) != 0)
        abort();
    fiber = memory_new(1, sizeof *fiber);
    /* Stacks that all began at one offset would compete for a few sets of the host's cache. */
    make_context(&fiber->context, stack, STACK_BYTES - made++ % 199 * 320, body);
    return fiber;
}

void fiber_release(Fiber *fiber) {
    fiber->next_idle = idle;
    idle = fiber;
}

void fiber_switch(Fiber *from, Fiber *to) {
    switch_context(&from->context, &to->context);
}
