// Transpositions of 8 x 8 floats. Vectors of sixteen hold two such squares side by side.

// SHUFFLE picks from two vectors by indices that count eight to each, and does so in every square.
#if LANES == 16
#define PICKS(low, i, j, k, l, m, n, o, p) \
    low + i + i / 8 * 8, low + j + j / 8 * 8, low + k + k / 8 * 8, low + l + l / 8 * 8, \
    low + m + m / 8 * 8, low + n + n / 8 * 8, low + o + o / 8 * 8, low + p + p / 8 * 8
#define SHUFFLE(a, b, i, j, k, l, m, n, o, p) \
    __builtin_shufflevector(a, b, PICKS(0, i, j, k, l, m, n, o, p), PICKS(8, i, j, k, l, m, n, o, p))
#define EIGHT_OF(vector, square) ((square) ? (vector).hi : (vector).lo)
#define JOINED(low, high) (float16)(low, high)
#else
#define SHUFFLE __builtin_shufflevector
#define EIGHT_OF(vector, square) (vector)
#define JOINED(low, high) (low)
#endif

// Three rounds of shuffles that x86 has as single instructions.
INLINE void transpose(floatN v[8]) {
    floatN pairs[8], quads[8];
    UNROLLED for (int i = 0; i < 8; i += 2) {
        pairs[i] = SHUFFLE(v[i], v[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        pairs[i + 1] = SHUFFLE(v[i], v[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        floatN a = pairs[i / 2 * 4 + i % 2], b = pairs[i / 2 * 4 + i % 2 + 2];
        quads[2 * i] = SHUFFLE(a, b, 0, 1, 8, 9, 4, 5, 12, 13);
        quads[2 * i + 1] = SHUFFLE(a, b, 2, 3, 10, 11, 6, 7, 14, 15);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        v[i] = SHUFFLE(quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        v[i + 4] = SHUFFLE(quads[i], quads[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

// Eight neighbouring floats of each of LANES rows, or of all `count` of them, as eight vectors across the rows.
INLINE void load_across(floatN to[8], global const float *from, long row_step, long count) {
    UNROLLED for (long row = 0; row < 8; row++)
        to[row] = JOINED(LOAD8(global, from + MIN(row, count - 1) * row_step),
                         LOAD8(global, from + MIN(row + 8, count - 1) * row_step));
    transpose(to);
}
