// Runs launches in order on a pool of threads. The caller is worker 0.
//
// Each launch's items are dealt out in shares. A worker takes its own from the front, then the others' from the
// back, and the one that ends a launch deals the next. So nobody waits for a thread that has no item in hand, and
// sharing the cores with other work costs only that share.
#include "system.h"
#include "processor.h"

// Winograd keeps megabytes on the stack, where a thread gets 512 KB on macOS. Untouched pages cost nothing.
#define STACK_BYTES (8 << 20)
#define SPIN_NANOSECONDS 50000     // then a waiting worker offers its core to others
#define AWAKE_NANOSECONDS 1000000  // then it sleeps
#define LINE __attribute__((aligned(128)))
#define LOAD(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
#define ADD(place, amount) __atomic_add_fetch(place, amount, __ATOMIC_SEQ_CST)

// Runs the items from `first` up to `end`. `words` has the grid and the arguments, whose arrays lie in `buffers`.
typedef void (*Kernel)(char *const *buffers, const i64 *words, u32 first, u32 end);
typedef struct { Kernel kernel; const i64 *words; i64 items, workers; } Launch;
typedef struct Pool Pool;

typedef struct {
    LINE u64 share;  // the items that are left: the first in the low half, the end in the high one
    u32 calls, asleep, number;
    Lock lock;
    Condition called;
    Thread thread;
    Pool *pool;
    char *stack;
} Worker;

struct Pool {
    LINE i64 unfinished;  // items of the launch that was dealt
    LINE const Launch *launches;
    char *const *buffers;
    i64 *clock, count, next;
    u32 shares, threads, finished, closing;
    Lock in_use;
    void *block;
    Worker workers[];
};

static void call(Worker *worker) {
    ADD(&worker->calls, 1);
    if (!LOAD(&worker->asleep)) return;
    lock(&worker->lock);
    unlock(&worker->lock);
    condition_signal(&worker->called);
}

static void await_call(Worker *me, u32 seen) {
    for (i64 start = nanoseconds(), waited = 0; waited < AWAKE_NANOSECONDS; waited = nanoseconds() - start) {
        for (int turn = 0; turn < 32; turn++, relax())
            if (LOAD(&me->calls) != seen) return;
        if (waited > SPIN_NANOSECONDS) thread_yield();
    }
    lock(&me->lock);
    ADD(&me->asleep, 1);
    while (LOAD(&me->calls) == seen) condition_wait(&me->called, &me->lock);
    ADD(&me->asleep, -1);
    unlock(&me->lock);
}

// Once the last share is out, the launch may end and the run too, so nothing of them is touched after that.
static void deal(Pool *pool, u64 items, u32 shares) {
    STORE(&pool->shares, shares);
    STORE(&pool->unfinished, items);
    for (u32 at = 0; at < shares; at++)
        STORE(&pool->workers[at].share, items * at / shares | items * (at + 1) / shares << 32);
    for (u32 at = 0; at < shares; at++) call(&pool->workers[at]);
}

// Go on to the next launch that is worth sharing, running the others on the way.
static void advance(Pool *pool) {
    for (;;) {
        if (pool->clock) pool->clock[pool->next] = nanoseconds();
        if (pool->next == pool->count) break;
        const Launch *launch = &pool->launches[pool->next++];
        const u32 shares = launch->workers < pool->threads ? launch->workers : pool->threads;
        if (shares > 1) return deal(pool, launch->items, shares);
        launch->kernel(pool->buffers, launch->words, 0, launch->items);
    }
    STORE(&pool->finished, 1);
    call(&pool->workers[0]);
}

// Take an eighth of what is left, so that the last pieces are small. Returns how many items that is.
static u32 claim(Worker *owner, int from_front, u32 *first) {
    for (u64 share = LOAD(&owner->share); (u32)share < share >> 32;) {
        const u32 next = share, end = share >> 32, count = (end - next + 7) / 8;
        const u64 rest = from_front ? share + count : share - ((u64)count << 32);
        *first = from_front ? next : end - count;
        if (__atomic_compare_exchange_n(&owner->share, &share, rest, 1, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) return count;
    }
    return 0;
}

// A claim holds its launch open, so a worker that comes late can only ever join the present one.
static void help(Worker *me) {
    Pool *pool = me->pool;
    i64 done = 0;
    for (u32 shares = LOAD(&pool->shares), turn = 0, first, count; turn < shares; turn++)
        while ((count = claim(&pool->workers[(me->number + turn) % shares], turn == 0, &first))) {
            const Launch *launch = &pool->launches[pool->next - 1];
            launch->kernel(pool->buffers, launch->words, first, first + count);
            done += count;
        }
    if (done && ADD(&pool->unfinished, -done) == 0) advance(pool);
}

ON_STACK static void work(void *worker) {
    Worker *me = worker;
    Pool *pool = me->pool;
    const u32 *over = me->number ? &pool->closing : &pool->finished;
    if (!me->number) advance(pool);
    for (;;) {
        const u32 seen = LOAD(&me->calls);
        if (LOAD(over)) return;
        help(me);
        await_call(me, seen);
    }
}

// The velocity of an idle weight decays into denormals, on which processors slow down as a run goes on.
static void *take_part(void *worker) {
    const u64 mode = swap_mode(FLUSHING_MODE);
    call_on_stack(worker, work, (char *)((size_t)(((Worker *)worker)->stack + STACK_BYTES) & -64));
    swap_mode(mode);
    return 0;
}

// Returns a pool of as many of `threads` as the system grants, or null without memory.
EXPORT Pool *rewarm_pool_open(u32 threads) {
    void *block = calloc(1, sizeof(Pool) + threads * sizeof(Worker) + _Alignof(Pool));
    if (!block) return 0;
    Pool *pool = (Pool *)(((size_t)block + _Alignof(Pool)) & -_Alignof(Pool));
    pool->block = block;
    lock_init(&pool->in_use);
    for (; pool->threads < threads; pool->threads++) {
        Worker *worker = &pool->workers[pool->threads];
        worker->number = pool->threads, worker->pool = pool, worker->stack = calloc(1, STACK_BYTES);
        lock_init(&worker->lock);
        condition_init(&worker->called);
        if (worker->stack && (!worker->number || thread_start(&worker->thread, take_part, worker))) continue;
        free(worker->stack);
        break;
    }
    if (pool->threads) return pool;
    free(block);
    return 0;
}

// Callers take turns. `clock`, unless it is null, gets the time before each launch and after the last.
EXPORT void rewarm_pool_run(Pool *pool, const Launch *launches, i64 count, char *const *buffers, i64 *clock) {
    lock(&pool->in_use);
    pool->launches = launches, pool->count = count, pool->buffers = buffers, pool->clock = clock;
    pool->next = pool->finished = 0;
    take_part(&pool->workers[0]);
    unlock(&pool->in_use);
}

EXPORT void rewarm_pool_close(Pool *pool) {
    STORE(&pool->closing, 1);
    for (u32 at = 1; at < pool->threads; at++) call(&pool->workers[at]), thread_join(pool->workers[at].thread);
    for (u32 at = 0; at < pool->threads; at++) free(pool->workers[at].stack);
    free(pool->block);
}
