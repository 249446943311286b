// Lets the kernels' OpenCL C build with no driver: a kernel becomes a function of its position in the grid.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef __SIZE_TYPE__ size_t;
typedef int int3 __attribute__((ext_vector_type(3)));

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define BUILT_IN static inline __attribute__((always_inline, overloadable))

#define kernel static __attribute__((noinline))
#define reqd_work_group_size(...)
#define POSITION const uint id_0, const uint id_1, const uint id_2, const uint size_0, const uint size_1, const uint size_2
#define get_global_id(axis) ((size_t)((axis) == 0 ? id_0 : (axis) == 1 ? id_1 : id_2))
#define get_global_size(axis) ((size_t)((axis) == 0 ? size_0 : (axis) == 1 ? size_1 : size_2))

// The `Kernel` of pool.c. `words` has the grid, a buffer's number and an offset in bytes for each array, then numbers.
#define ARRAY(at) (global void *)(buffers[words[3 + 2 * (at)]] + words[4 + 2 * (at)]), 0
#define NUMBER(arrays, at) words[3 + 2 * (arrays) + (at)]
#define ENTRY(name, ...) \
    LINKAGE void name(global char *const *buffers, const long *words, uint first, uint end) { \
        const uint size_0 = words[0], size_1 = words[1], size_2 = words[2]; \
        uint id_0 = first % size_0, id_1 = first / size_0 % size_1, id_2 = first / size_0 / size_1; \
        _Pragma("clang loop unroll(disable)") for (uint item = first; item < end; item++) { \
            body_of_##name(id_0, id_1, id_2, size_0, size_1, size_2, __VA_ARGS__); \
            if (++id_0 < size_0) continue; \
            id_0 = 0; \
            if (++id_1 == size_1) id_1 = 0, id_2++; \
        } \
    }

#define sqrt __builtin_elementwise_sqrt
#define fabs __builtin_elementwise_abs
#define floor __builtin_elementwise_floor
#define ceil __builtin_elementwise_ceil
#define trunc __builtin_elementwise_trunc
#define rint __builtin_elementwise_roundeven
#define copysign __builtin_elementwise_copysign
#define fma(a, b, c) ((a) * (b) + (c))
