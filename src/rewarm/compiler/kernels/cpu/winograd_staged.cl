// Winograd for large weights: a work-item takes one panel of columns over TILES transformed tiles.
// It transforms the weights itself, BLOCK channels at a time: reading them ready-made would take four
// times the memory traffic, and on small maps that traffic is the limit.
// If PACKED they come as [panel][depth][tap][WIDTH]; otherwise as the model stores them.
#include "cpu/vectors.cl"
#define A_SPACE global
#define B_SPACE private
#if PACKED
#define G_SPACE global
#else
#define G_SPACE private
#endif
#include "cpu/tile.cl"
#include "cpu/winograd.cl"
#include "cpu/winograd_places.cl"
#include "cpu/winograd_weights.cl"
#include "cpu/winograd_output.cl"

#define V_STEP ODD_LINES(TILES * BLOCK)
#define U_STEP ODD_LINES(BLOCK * WIDTH)
// A block's weights lie in RUNS runs of memory. A product fetches SHARES of the next block's PARTS.
#define RUNS (BACKWARD ? BLOCK : WIDTH)
#define RUN_STEP (PACKED ? TAPS * BLOCK : BACKWARD ? W_DEPTH : W_COLUMN)
#define PARTS MAX(30 * TILES / ROWS / RUNS, 1)
#define SHARES CEIL_DIV(RUNS, 30 * TILES / ROWS)
#define PART_LINES CEIL_DIV(CEIL_DIV(TAPS * BLOCK * WIDTH / RUNS, 16) + !PACKED, PARTS)

INLINE void fetch_weights(global const float *w, uint share) {
    if (share >= RUNS * PARTS) return;
    w += (long)(share / PARTS) * RUN_STEP + share % PARTS * PART_LINES * 16;
    UNROLLED for (int line = 0; line < PART_LINES; line++) PREFETCH(w + 16 * line);
}

// Whether a tile that starts at `start` needs the first (0), inner (1) or last (2) positions along an axis.
INLINE bool needs(int kind, int start, int size) { return kind == 0 ? start >= 0 : kind == 1 || start + SIDE <= size; }

// Lists the tiles that need each kind of position, and repeats the last to fill a register tile.
INLINE void list_tiles(int lists[9][TILES], int lengths[9], long first, int count) {
    ROLLED for (int kind = 0; kind < 9; kind++) {
        int length = 0;
        ROLLED for (int t = 0; t < count; t++) {
            int3 place = place_of(first + t);
            if (needs(kind / 3, place.y, OUT_H) && needs(kind % 3, place.x, OUT_W)) lists[kind][length++] = t;
        }
        ROLLED for (; length % ROWS; length++) lists[kind][length] = lists[kind][length - 1];
        lengths[kind] = length;
    }
}

CPU_KERNEL KERNEL_NAME(INPUT(staged), INPUT(w), OUTPUT(out) EPILOGUE_BUFFERS VARIABLE_PARAMETERS) {
    OPEN_INPUT(staged);
    OPEN_INPUT(w);
    OPEN_OUTPUT(out);
    EPILOGUE_OPEN
    long panel = get_global_id(0), tiles = get_global_id(1);
    first += tiles * TILES;
    count = MIN(TILES, count - tiles * TILES);
    staged += tiles * (DEPTH / BLOCK) * 36 * V_STEP;
    float weights[6 * U_STEP] ALIGNED;
    floatN products[TILES][37][VECTORS] ALIGNED;
    int lists[9][TILES], lengths[9];
    list_tiles(lists, lengths, first, count);
    ROLLED for (int t = 0; t < count; t++)
        ROLLED for (int i = 0; i < 36 * VECTORS; i++) ((floatN *)products[t])[i] = 0;
    ROLLED for (long d = 0; d < DEPTH; d += BLOCK) {
#if PACKED
        global const float *taps = w + (panel * DEPTH + d) * TAPS * WIDTH, *next = taps + BLOCK * TAPS * WIDTH;
#else
        floatN gathered[BLOCK][TAPS][VECTORS];
        ROLLED for (int n = 0; n < BLOCK * VECTORS; n++) {
            int k = BACKWARD ? n / VECTORS : n % BLOCK, j = BACKWARD ? n % VECTORS : n / BLOCK;
            long column = START(panel * VECTORS + j, LANES, COLUMNS);
            gather_weights(&gathered[k][0][j], VECTORS, w + column * W_COLUMN + (d + k) * W_DEPTH, W_COLUMN, COLUMNS);
        }
        const float *taps = (const float *)gathered;
        global const float *next =
            w + panel * WIDTH * W_COLUMN + (d + BLOCK < DEPTH ? (d + BLOCK) * W_DEPTH : WIDTH * W_COLUMN);
#endif
        uint share = 0;
        ROLLED for (uint position = 0; position < 36; position++, staged += V_STEP) {
            if (position % 6 == 0)
                ROLLED for (long k = 0; k < BLOCK; k++)
                    UNROLLED for (int j = 0; j < VECTORS; j++)
                        transform_weights(weights + k * WIDTH + LANES * j, U_STEP,
                                          taps + k * TAPS * WIDTH + LANES * j, WIDTH, position / 6);
            int kind = (position / 6 + 3) / 4 * 3 + (position % 6 + 3) / 4;
            ROLLED for (const int *t = lists[kind]; t < lists[kind] + lengths[kind]; t += ROWS) {
                UNROLLED for (int i = 0; i < SHARES; i++) fetch_weights(next, share++);
                global const float *rows[ROWS];
                UNROLLED for (int i = 0; i < ROWS; i++) rows[i] = staged + (long)t[i] * BLOCK;
                floatN sums[ROWS][VECTORS];
                EACH_SUM sums[i][j] = products[t[i]][position][j];
                multiply(sums, rows, 1, weights + position % 6 * U_STEP, WIDTH, BLOCK,
                         (size_t)(rows[0] + 3 * ROWS * BLOCK), ROWS);
                EACH_SUM products[t[i]][position][j] = sums[i][j];
            }
        }
    }
    ROLLED for (int t = 0; t < count; t++) {
        int3 place = place_of(first + t);
        ROLLED for (int j = 0; j < MIN(VECTORS, CEIL_DIV(COLUMNS, LANES) - panel * VECTORS); j++)
            transform_output(out, &products[t][0][j], place,
                             START(panel * VECTORS + j, LANES, COLUMNS) EPILOGUE_ARGUMENTS);
    }
}
