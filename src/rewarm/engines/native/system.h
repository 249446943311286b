// The little that the pool needs of an operating system. It is declared here so that building takes no C library.
typedef __INT64_TYPE__ i64;
typedef __UINT64_TYPE__ u64;
typedef __UINT32_TYPE__ u32;
typedef __SIZE_TYPE__ size_t;

void *calloc(size_t count, size_t size);
void free(void *block);

#ifdef _WIN32
#define EXPORT __attribute__((dllexport))
typedef void *Lock, *Condition, *Thread;
void AcquireSRWLockExclusive(Lock *), ReleaseSRWLockExclusive(Lock *), WakeConditionVariable(Condition *);
int SleepConditionVariableSRW(Condition *, Lock *, u32 milliseconds, u32 flags);
Thread CreateThread(void *security, size_t stack, void *(*start)(void *), void *argument, u32 flags, u32 *id);
int WaitForSingleObject(Thread, u32 milliseconds), CloseHandle(Thread), SwitchToThread(void);
int QueryPerformanceCounter(i64 *), QueryPerformanceFrequency(i64 *);

// Zeros are an open lock and an empty condition.
static void lock_init(Lock *lock) {}
static void condition_init(Condition *condition) {}
static void lock(Lock *lock) { AcquireSRWLockExclusive(lock); }
static void unlock(Lock *lock) { ReleaseSRWLockExclusive(lock); }
static void condition_wait(Condition *condition, Lock *lock) { SleepConditionVariableSRW(condition, lock, -1, 0); }
static void condition_signal(Condition *condition) { WakeConditionVariable(condition); }
static int thread_start(Thread *thread, void *(*start)(void *), void *argument) {
    return (*thread = CreateThread(0, 0, start, argument, 0, 0)) != 0;
}
static void thread_join(Thread thread) { WaitForSingleObject(thread, -1), CloseHandle(thread); }
static void thread_yield(void) { SwitchToThread(); }
static i64 nanoseconds(void) {
    i64 ticks, rate;
    QueryPerformanceCounter(&ticks), QueryPerformanceFrequency(&rate);
    return ticks / rate * 1000000000 + ticks % rate * 1000000000 / rate;
}

#else
#define EXPORT __attribute__((visibility("default")))
typedef struct { i64 opaque[8]; } Lock, Condition;  // as large as any C library's
typedef void *Thread;
typedef struct { long seconds, nanoseconds; } Time;
int pthread_mutex_init(Lock *, void *), pthread_mutex_lock(Lock *), pthread_mutex_unlock(Lock *);
int pthread_cond_init(Condition *, void *), pthread_cond_wait(Condition *, Lock *), pthread_cond_signal(Condition *);
int pthread_create(Thread *, void *, void *(*start)(void *), void *argument), pthread_join(Thread, void **);
int sched_yield(void), clock_gettime(int clock, Time *);
#ifdef __APPLE__
enum { CLOCK_MONOTONIC = 4 };  // the raw one, as the other counts whole microseconds
#else
enum { CLOCK_MONOTONIC = 1 };
#endif

static void lock_init(Lock *lock) { pthread_mutex_init(lock, 0); }
static void condition_init(Condition *condition) { pthread_cond_init(condition, 0); }
static void lock(Lock *lock) { pthread_mutex_lock(lock); }
static void unlock(Lock *lock) { pthread_mutex_unlock(lock); }
static void condition_wait(Condition *condition, Lock *lock) { pthread_cond_wait(condition, lock); }
static void condition_signal(Condition *condition) { pthread_cond_signal(condition); }
static int thread_start(Thread *thread, void *(*start)(void *), void *argument) {
    return !pthread_create(thread, 0, start, argument);
}
static void thread_join(Thread thread) { pthread_join(thread, 0); }
static void thread_yield(void) { sched_yield(); }
static i64 nanoseconds(void) {
    Time time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.seconds * (i64)1000000000 + time.nanoseconds;
}
#endif
