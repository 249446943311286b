#define INPUT(name) global const float *restrict name##_buffer, long name##_offset
#define OUTPUT(name) global float *restrict name##_buffer, long name##_offset
#define OPEN_INPUT(name) global const float *name = (global const float *)((global const char *)name##_buffer + name##_offset)
#define OPEN_OUTPUT(name) global float *name = (global float *)((global char *)name##_buffer + name##_offset)

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// Macros, because they fold at compile time and PoCL's built-in functions do not always.
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(count, size) (((count) + (size) - 1) / (size))
#define WITHIN(index, count) ((uint)(index) < (uint)(count))

// Shapes are constants here, so conditions on them are meant to be constant.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wconstant-logical-operand"
#pragma clang diagnostic ignored "-Wunused-function"
#endif
