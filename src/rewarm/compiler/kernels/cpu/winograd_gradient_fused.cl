// The weight gradient of small weights: a work-item transforms its slice of the tiles itself, TILES at a
// time, for BLOCK channels and ITEM_PANELS panels of filters. It stores that slice's share of dw.
#include "cpu/vectors.cl"
#define A_SPACE private
#define B_SPACE private
#define TILE_SPACE private
#include "cpu/tile.cl"
#include "cpu/winograd.cl"
#include "cpu/winograd_places.cl"
#include "cpu/winograd_tiles.cl"
#include "cpu/winograd_gradient.cl"

#define BLOCK_ROWS (CEIL_DIV(BLOCK, ROWS) * ROWS)
#define V_STEP ODD_LINES(TILES * BLOCK + ROWS)
#define Z_STEP ODD_LINES(ITEM_PANELS * TILES * WIDTH)
#define SUM_STEP (ITEM_PANELS * BLOCK_ROWS * VECTORS)

// Each product fetches a few lines of the next tiles, for which the transforms would otherwise wait.
#define SHARES CEIL_DIV(TILES, 6 * ITEM_PANELS * BLOCK_ROWS / ROWS)
INLINE void fetch_share(global const float *x, global const float *dy, long first, uint turn) {
    ROLLED for (uint share = turn * SHARES; share < MIN((turn + 1) * SHARES, 6 * TILES); share++) {
        int3 next = place_of(first + share / 6);
        int line = share % 6;
        fetch_pixels(x, IN_H, IN_W, DEPTH, BLOCK, next.z, next.y + ORIGIN_Y + line, next.x + ORIGIN_X + 6 - SIDE);
        if (line < SIDE) fetch_pixels(dy, OUT_H, OUT_W, COLUMNS, ITEM_PANELS * WIDTH, next.z, next.y + line, next.x);
    }
}

CPU_KERNEL KERNEL_NAME(INPUT(x), INPUT(dy), OUTPUT(dw)) {
    OPEN_INPUT(x);
    OPEN_INPUT(dy);
    OPEN_OUTPUT(dw);
    int first_slot = get_global_id(0) * BLOCK, slots = MIN(BLOCK, SLOTS - first_slot);
    int first_vector = get_global_id(1) * ITEM_PANELS * VECTORS;
    int panels = MIN(ITEM_PANELS, CEIL_DIV(COLUMNS, WIDTH) - first_vector / VECTORS);
    long slice = get_global_id(2), first = ALL_TILES * slice / SLICES, end = ALL_TILES * (slice + 1) / SLICES;
    float inputs[36 * V_STEP] ALIGNED, gradients[36 * Z_STEP] ALIGNED;
    floatN totals[36][ITEM_PANELS][BLOCK_ROWS][VECTORS] ALIGNED;
    ROLLED for (int i = 0; i < 36 * V_STEP; i += LANES) STORE(private, inputs + i, 0);
    ROLLED for (long chunk = first; chunk < end; chunk += TILES) {
        int count = MIN(TILES, end - chunk);
        ROLLED for (int t = 0; t < count; t++) {
            int3 place = place_of(chunk + t);
            ROLLED for (int slot = 0; slot < slots; slot += LANES)
                transform_input(inputs + t * BLOCK + slot, V_STEP, x + MIN(first_slot + slot, DEPTH - LANES), place);
            ROLLED for (int v = 0; v < panels * VECTORS; v++)
                transform_gradient(gradients + (v / VECTORS * TILES + t) * WIDTH + v % VECTORS * LANES, Z_STEP,
                                   dy + START(first_vector + v, LANES, COLUMNS), place);
        }
        uint turn = 0;
        ROLLED for (long position = 0; position < 36; position++)
            ROLLED for (long panel = 0; panel < panels; panel++)
                ROLLED for (long slot = 0; slot < slots; slot += ROWS) {
                    fetch_share(x + first_slot, dy + LANES * first_vector, chunk + TILES, turn++);
                    const float *rows[ROWS];
                    UNROLLED for (int i = 0; i < ROWS; i++) rows[i] = inputs + position * V_STEP + slot + i;
                    floatN sums[ROWS][VECTORS];
                    EACH_SUM sums[i][j] = 0;
                    const float *columns = gradients + position * Z_STEP + panel * TILES * WIDTH;
                    multiply(sums, rows, BLOCK, columns, WIDTH, count, 0, 0);
                    if (chunk > first) EACH_SUM sums[i][j] += totals[position][panel][slot + i][j];
                    EACH_SUM totals[position][panel][slot + i][j] = sums[i][j];
                }
    }
    ROLLED for (int v = 0; v < MIN(panels * VECTORS, CEIL_DIV(COLUMNS, LANES) - first_vector); v++)
        store_weights(dw + slice * COLUMNS * DEPTH * TAPS, &totals[0][v / VECTORS][0][v % VECTORS], SUM_STEP, VECTORS,
                      first_slot, first_vector + v, false);
}
