// One step of a product in a narrow type. Each lane of `a` and `b` is a word of 32 bits that holds two or four
// neighbouring terms, and gains the sum of their products. Words, and integer sums, travel as the bits of floats,
// so the kernels around this see only a shorter depth.
// Where the CPU lacks an instruction, the plain form gives the same bits.
#define IN_BFLOAT16 1
#define IN_INT16 2
#define IN_UINT8 3
#define IN_INT8 4

// Term `at` of each word, with its sign or without.
#define SIGNED(words, at, bits) (as_intN(as_uintN(words) << (32 - (bits) * ((at) + 1))) >> (32 - (bits)))
#define UNSIGNED(words, at) (as_intN(words) >> 8 * (at) & 255)

INLINE floatN add_products(floatN sums, floatN a, floatN b) {
#if DOT == IN_BFLOAT16 && defined(__AVX512BF16__)
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif DOT == IN_UINT8 && defined(__AVX512VNNI__)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#elif DOT == IN_UINT8 && defined(__AVXVNNI__) && LANES == 8
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#elif DOT == IN_INT16 && (defined(__AVX512BW__) || (defined(__AVX2__) && LANES == 8))
    // Not vpmaddubsw, which saturates. One statement that keeps its place, or LLVM runs out of registers.
    floatN pairs;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sums), "=&v"(pairs) : "v"(a), "v"(b));
#elif DOT == IN_INT8 && defined(__ARM_FEATURE_DOTPROD) && LANES == 8
    float4 low = sums.lo, high = sums.hi;
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(low) : "w"(a.lo), "w"(b.lo));
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(high) : "w"(a.lo), "w"(b.hi));
    sums = (float8)(low, high);
#elif DOT == IN_BFLOAT16
    sums = as_floatN(as_uintN(a) & 0xffff0000) * as_floatN(as_uintN(b) & 0xffff0000) + sums;
    sums = as_floatN(as_uintN(a) << 16) * as_floatN(as_uintN(b) << 16) + sums;
#elif DOT == IN_INT16
    UNROLLED for (int at = 0; at < 2; at++) sums = as_floatN(as_intN(sums) + SIGNED(a, at, 16) * SIGNED(b, at, 16));
#elif DOT
    UNROLLED for (int at = 0; at < 4; at++)
        sums = as_floatN(as_intN(sums) + (DOT == IN_UINT8 ? UNSIGNED(a, at) : SIGNED(a, at, 8)) * SIGNED(b, at, 8));
#else
    // Not fma(): PoCL may call a library for it.
    sums = a * b + sums;
#endif
    return sums;
}

#if DOT > IN_BFLOAT16
#define SUM_OF(sums) __builtin_convertvector(as_intN(sums), floatN)
#else
#define SUM_OF(sums) (sums)
#endif

// With HALF_WORDS a vector of weights takes the room of LANES / 2 floats, and is widened as it is read.
#if !HALF_WORDS
#define B_LANES LANES
#define LOAD_WEIGHTS(address) LOAD(B_SPACE, address)
#elif DOT == IN_INT16
#define B_LANES (LANES / 2)
typedef char LOCAL(bytes) __attribute__((vector_size(2 * LANES), aligned(1)));
typedef short LOCAL(shorts) __attribute__((vector_size(4 * LANES)));
#define LOAD_WEIGHTS(address) as_floatN(__builtin_convertvector(*(B_SPACE const LOCAL(bytes) *)(address), LOCAL(shorts)))
#else
#define B_LANES (LANES / 2)
#define LOAD_WEIGHTS(address) LOAD_BFLOAT16(B_SPACE, address)
#endif
