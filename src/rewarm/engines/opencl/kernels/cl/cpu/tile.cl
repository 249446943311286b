// The inner loop of every product: ROWS x VECTORS sums stay in registers while scalars of `a` are
// broadcast against vectors of `b`. Needs ROWS, VECTORS, and the address spaces A_SPACE and B_SPACE.
#define WIDTH (8 * VECTORS)
#define EACH_SUM UNROLLED for (int i = 0; i < ROWS; i++) UNROLLED for (int j = 0; j < VECTORS; j++)

INLINE void multiply_once(float8 sums[ROWS][VECTORS], A_SPACE const float *a[ROWS], long at, B_SPACE const float *b) {
    // Not fma(): PoCL may call a library for it.
    EACH_SUM sums[i][j] = a[i][at] * LOAD(B_SPACE, b + 8 * j) + sums[i][j];
}

// Meanwhile 4 * depth floats at `ahead` are fetched into the cache, unless it is null.
INLINE void multiply(float8 sums[ROWS][VECTORS], A_SPACE const float *a[ROWS], long a_step,
                     B_SPACE const float *b, long b_step, long depth, global const float *ahead) {
    ROLLED for (long d = 0; d < depth / 4 * 4; d += 4) {
#if FETCH_AHEAD
        PREFETCH(ahead + 4 * d);
#endif
        UNROLLED for (int u = 0; u < 4; u++) multiply_once(sums, a, (d + u) * a_step, b + (d + u) * b_step);
    }
    UNROLLED for (long d = depth / 4 * 4; d < depth; d++) multiply_once(sums, a, d * a_step, b + d * b_step);
}
