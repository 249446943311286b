// Stating the group's size makes the driver fit its registers to it.
#define GPU_KERNEL kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void

// GPUs emulate 64-bit arithmetic, so only arrays that need it get it.
#if HUGE_ARRAYS
#define Index long
#define Count ulong
#else
#define Index int
#define Count uint
#endif
