// The inner loop of every product: ROWS x VECTORS sums stay in registers while scalars of `a` are
// broadcast against vectors of `b`. Needs ROWS, VECTORS, and the address spaces A_SPACE and B_SPACE.
#include "cpu/dot.cl"
#define WIDTH (LANES * VECTORS)
// Floats of the next panel that a tile fetches at each step of depth.
#define SHARE (LANES / 2)
#define EACH_SUM UNROLLED for (int i = 0; i < ROWS; i++) UNROLLED for (int j = 0; j < VECTORS; j++)

// A work-item takes SWEEPS blocks of TILES tiles through ITEM_PANELS panels. The tile is `sweep + turn`.
#define FIRST_TILE ((long)get_global_id(TILE_AXIS) * SWEEPS * TILES)
#define FIRST_PANEL (ITEM_PANELS < PANELS ? (long)get_global_id(1 - TILE_AXIS) * ITEM_PANELS : 0)
#define EACH_TILE \
    ROLLED for (long sweep = FIRST_TILE; sweep < MIN(FIRST_TILE + SWEEPS * TILES, ALL_TILES); sweep += TILES) \
    ROLLED for (long panel = FIRST_PANEL; panel < MIN(FIRST_PANEL + ITEM_PANELS, PANELS); panel++) \
    ROLLED for (long turn = 0; turn < TILES && sweep + turn < ALL_TILES; turn++)

INLINE void multiply_once(floatN sums[ROWS][VECTORS], A_SPACE const float *a[ROWS], long at, B_SPACE const float *b) {
    floatN weights[VECTORS];
    UNROLLED for (int i = 0; i < ROWS; i++) {
        floatN word = a[i][at];
        UNROLLED for (int j = 0; j < VECTORS; j++) {
            if (i == 0) weights[j] = LOAD_WEIGHTS(b + B_LANES * j);
            sums[i][j] = add_products(sums[i][j], word, weights[j]);
        }
    }
}

// Integer sums start from what their zero point takes away, which pack.cl leaves at `offsets`.
#define START_SUMS(offsets) EACH_SUM sums[i][j] = ZERO_POINTED ? LOAD(global, (offsets) + LANES * j) : 0

// Meanwhile `pace` floats for each step of depth are fetched into the cache from `ahead` on.
INLINE void multiply(floatN sums[ROWS][VECTORS], A_SPACE const float *a[ROWS], long a_step,
                     B_SPACE const float *b, long b_step, long depth, size_t ahead, int pace) {
    ROLLED for (long d = 0; d < (depth & -4); d += 4) {
        UNROLLED for (int line = 0; line < 4 * pace; line += 16) PREFETCH(ahead + sizeof(float) * (d * pace + line));
        UNROLLED for (int u = 0; u < 4; u++) multiply_once(sums, a, (d + u) * a_step, b + (d + u) * b_step);
    }
    for (long d = depth & -4; d < depth; d++) multiply_once(sums, a, d * a_step, b + d * b_step);
}
