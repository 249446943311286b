// Runs a program's launches through the real pool, on one thread and with no operating system.
#include "pool.c"

typedef struct { i64 instructions, finished; const Launch *launches; i64 count; char **buffers; char *heap; } Order;
static Order *const order = (Order *)ORDER;

void *calloc(size_t count, size_t size) { return (order->heap += count * size) - count * size; }
void free(void *block) {}
void *memset(void *to, int byte, size_t size) {
    void *at = to;
    __asm__ volatile("rep stosb" : "+D"(at), "+c"(size) : "a"(byte) : "memory");
    return to;
}
void *memcpy(void *to, const void *from, size_t size) {
    void *at = to;
    __asm__ volatile("rep movsb" : "+D"(at), "+S"(from), "+c"(size) : : "memory");
    return to;
}
int pthread_mutex_init(Lock *lock, void *settings) { return 0; }
int pthread_mutex_lock(Lock *lock) { return 0; }
int pthread_mutex_unlock(Lock *lock) { return 0; }
int pthread_cond_init(Condition *condition, void *settings) { return 0; }
int pthread_cond_wait(Condition *condition, Lock *lock) { return 0; }
int pthread_cond_signal(Condition *condition) { return 0; }
int pthread_create(Thread *thread, void *settings, void *(*start)(void *), void *argument) { return 1; }
int pthread_join(Thread thread, void **result) { return 0; }
int sched_yield(void) { return 0; }
int clock_gettime(int clock, Time *time) { return time->seconds = time->nanoseconds = 0; }

#define DECLARED(name) void name(char *const *, const i64 *, u32, u32);
#define LISTED(name) name,
KERNELS(DECLARED)
static const Kernel kernels[] = {KERNELS(LISTED) 0};

// Launches name their kernels by number.
__attribute__((section(".entry"))) void start(void) {
    order->instructions = rewarm_instruction_sets();
    for (Launch *each = (Launch *)order->launches; each < order->launches + order->count; each++)
        each->kernel = kernels[(size_t)each->kernel];
    rewarm_pool_run(rewarm_pool_open(1), order->launches, order->count, order->buffers, 0);
    order->finished = 1;
}
