// Winograd for small weights and many tiles: a work-item takes TILES tiles at a time through the input
// transform, the 36 products and the output transform without leaving its cache. The weights stream by.
#include "cpu/vectors.cl"
#define A_SPACE private
#define B_SPACE global
#define TILE_SPACE private
#include "cpu/tile.cl"
#include "cpu/winograd.cl"
#include "cpu/winograd_places.cl"
#include "cpu/winograd_tiles.cl"
#include "cpu/winograd_output.cl"

#define PANELS CEIL_DIV(COLUMNS, WIDTH)
#define V_STEP ODD_LINES(TILES * DEPTH)
#define GROUPS_OF_ROWS CEIL_DIV(ALL_TILES, ROWS)
// The tiles of one position share the fetching of the next position's weights.
#define PACE (FETCH_AHEAD * CEIL_DIV(WIDTH / 4, TILES / ROWS) * 4)

// The transforms would wait for memory, so each product fetches a few lines of tiles on their behalf:
// this panel's results and, during the last panel, the next tiles' input.
INLINE void fetch_share(global const float *in, global const float *out, long first, int panel, uint turn) {
    ROLLED for (uint share = turn * CEIL_DIV(ROWS, 6); share < MIN((turn + 1) * CEIL_DIV(ROWS, 6), 6 * TILES); share++) {
        int3 now = place_of(first + share / 6), next = place_of(first + TILES + share / 6);
        int line = share % 6;
        if (POOL == 1 && line < SIDE)
            fetch_pixels((size_t)PLACE_OF(out, 0, panel * WIDTH), OUT_H, OUT_W, OUT_PITCH * sizeof(RESULT),
                         WIDTH * sizeof(RESULT), now.z, now.y + line, now.x);
        if (panel == PANELS - 1)
            fetch_pixels((size_t)in, IN_H, IN_W, DEPTH * sizeof(float), DEPTH * sizeof(float), next.z,
                         next.y + ORIGIN_Y + line, next.x + ORIGIN_X + 6 - SIDE);
    }
}

CPU_KERNEL KERNEL_NAME(INPUT(in), INPUT(packed), OUTPUT(out) EPILOGUE_BUFFERS) {
    OPEN_INPUT(in);
    OPEN_INPUT(packed);
    OPEN_OUTPUT(out);
    EPILOGUE_OPEN
    float inputs[36 * V_STEP] ALIGNED;
    floatN products[TILES][37][VECTORS] ALIGNED;
    long item = get_global_id(0), end = MIN(GROUPS_OF_ROWS * (item + 1) / ITEMS * ROWS, ALL_TILES);
    ROLLED for (long first = GROUPS_OF_ROWS * item / ITEMS * ROWS; first < end; first += TILES) {
        int count = MIN(TILES, end - first);
        ROLLED for (int t = 0; t < CEIL_DIV(count, ROWS) * ROWS; t++) {
            int3 place = place_of(first + MIN(t, count - 1));
            ROLLED for (int v = 0; v < CEIL_DIV(DEPTH, LANES); v++) {
                int channel = START(v, LANES, DEPTH);
                transform_input(inputs + t * DEPTH + channel, V_STEP, in + channel, place);
            }
        }
        ROLLED for (int panel = 0; panel < PANELS; panel++) {
            ROLLED for (long position = 0; position < 36; position++) {
                global const float *weights = packed + (panel * 36 + position) * U_STEP;
                ROLLED for (long t = 0; t < count; t += ROWS) {
                    fetch_share(in, out, first, panel, position * (TILES / ROWS) + t / ROWS);
                    const float *rows[ROWS];
                    UNROLLED for (int i = 0; i < ROWS; i++)
                        rows[i] = inputs + position * V_STEP + t * DEPTH + i * DEPTH;
                    floatN sums[ROWS][VECTORS];
                    EACH_SUM sums[i][j] = 0;
                    multiply(sums, rows, 1, weights, WIDTH, DEPTH,
                             (size_t)(weights + U_STEP + t / ROWS * PACE * DEPTH), PACE);
                    EACH_SUM products[t + i][position][j] = sums[i][j];
                }
            }
            ROLLED for (int t = 0; t < count; t++) {
                int3 place = place_of(first + t);
                ROLLED for (int j = 0; j < MIN(VECTORS, CEIL_DIV(COLUMNS, LANES) - panel * VECTORS); j++)
                    transform_output(out, &products[t][0][j], place,
                                     START(panel * VECTORS + j, LANES, COLUMNS) EPILOGUE_ARGUMENTS);
            }
        }
    }
}
