// The weight gradient of large weights, from `count` tiles transformed beforehand in blocks of TILES.
// A work-item takes BLOCK channels and one panel of filters. Chunks after the first add to dw.
#include "cpu/vectors.cl"
#define A_SPACE global
#define B_SPACE global
#include "cpu/tile.cl"
#include "cpu/winograd.cl"
#include "cpu/winograd_gradient.cl"

#define V_STEP ODD_LINES(TILES * BLOCK)
#define Z_STEP ODD_LINES(TILES * WIDTH)
#define PANELS CEIL_DIV(COLUMNS, WIDTH)
// The products of one position share the fetching of the next position's factors.
#define B_LINES CEIL_DIV(TILES * WIDTH / 16, BLOCK / ROWS)

CPU_KERNEL KERNEL_NAME(INPUT(inputs), INPUT(gradients), OUTPUT(dw) VARIABLE_PARAMETERS) {
    OPEN_INPUT(inputs);
    OPEN_INPUT(gradients);
    OPEN_OUTPUT(dw);
    long panel = get_global_id(0), block = get_global_id(1);
    int slots = MIN(BLOCK, SLOTS - block * BLOCK);
    floatN totals[BLOCK][37][VECTORS] ALIGNED;
    ROLLED for (long tiles = 0; tiles * TILES < count; tiles++) {
        global const float *a = inputs + (tiles * CEIL_DIV(DEPTH, BLOCK) + block) * 36 * V_STEP;
        global const float *b = gradients + (tiles * PANELS + panel) * 36 * Z_STEP;
        ROLLED for (long position = 0; position < 36; position++, a += V_STEP, b += Z_STEP)
            ROLLED for (long slot = 0; slot < slots; slot += ROWS) {
                UNROLLED for (int line = 0; line < B_LINES; line++)
                    PREFETCH(b + Z_STEP + 16 * (slot / ROWS * B_LINES + line));
                global const float *rows[ROWS];
                UNROLLED for (int i = 0; i < ROWS; i++) rows[i] = a + slot + i;
                floatN sums[ROWS][VECTORS];
                EACH_SUM sums[i][j] = 0;
                multiply(sums, rows, BLOCK, b, WIDTH, MIN(TILES, count - tiles * TILES),
                         (size_t)(a + V_STEP + slot * TILES), ROWS);
                if (tiles) EACH_SUM sums[i][j] += totals[slot + i][position][j];
                EACH_SUM totals[slot + i][position][j] = sums[i][j];
            }
    }
    ROLLED for (int j = 0; j < MIN(VECTORS, CEIL_DIV(COLUMNS, LANES) - panel * VECTORS); j++)
        store_weights(dw, &totals[0][0][j], VECTORS, 37 * VECTORS, block * BLOCK, panel * VECTORS + j, first > 0);
}
