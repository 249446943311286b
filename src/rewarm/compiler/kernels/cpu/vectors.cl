// On a CPU a work-item is a thread's whole job, and its vectors are written out by hand.
#define CPU_KERNEL kernel __attribute__((reqd_work_group_size(1, 1, 1))) void

// A vector has LANES floats: 16 with AVX-512, and otherwise 8.
#if LANES == 16
#define WITH_LANES(name) name##16
#else
#define WITH_LANES(name) name##8
#endif
#define floatN WITH_LANES(float)
#define epilogueN WITH_LANES(epilogue)
#define intN WITH_LANES(int)
#define uintN WITH_LANES(uint)
#define as_floatN WITH_LANES(as_float)
#define as_intN WITH_LANES(as_int)
#define as_uintN WITH_LANES(as_uint)

// One unaligned move each. PoCL builds vload8 and vstore8 from scalars and does not always rejoin them.
typedef floatN __attribute__((aligned(4))) LOCAL(loose);
typedef float8 __attribute__((aligned(4))) LOCAL(loose8);
#define LOAD(space, address) (*(space const LOCAL(loose) *)(address))
#define STORE(space, address, value) (*(space LOCAL(loose) *)(address) = (value))
#define LOAD8(space, address) (*(space const LOCAL(loose8) *)(address))
#define STORE8(space, address, value) (*(space LOCAL(loose8) *)(address) = (value))
typedef WITH_LANES(ushort) __attribute__((aligned(2))) LOCAL(halves);
#define LOAD_BFLOAT16(space, address) \
    as_floatN(__builtin_convertvector(*(space const LOCAL(halves) *)(address), uintN) << 16)

#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#else
#define PREFETCH(address)
#endif

// Where block `index` starts. The last one overlaps its neighbour rather than being short, so no loop has a tail.
#define START(index, size, count) MAX(MIN((index) * (size), (count) - (size)), 0)

// Room for `count` floats in an odd number of cache lines: such a stride spreads over all cache sets.
#define ODD_LINES(count) ((CEIL_DIV(count, 16) | 1) * 16)
#define ALIGNED __attribute__((aligned(64)))

// A vector of floats, or all `count` of them and then zeros.
INLINE floatN load_up_to(global const float *from, int count) {
    if (count >= LANES) return LOAD(global, from);
    floatN value = 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        if (lane < count) value[lane] = from[lane];
    return value;
}
