// Winograd for large weights: a work-item takes one panel of columns over TILES transformed tiles.
// It transforms the weights itself, BLOCK channels at a time: reading them ready-made would take four
// times the memory traffic, and on small maps that traffic is the limit.
#include "cpu/vectors.cl"
#define A_SPACE global
#define B_SPACE private
#include "cpu/tile.cl"
#include "cpu/winograd.cl"
#include "cpu/winograd_places.cl"
#include "cpu/winograd_weights.cl"
#include "cpu/winograd_output.cl"

#define V_STEP ODD_LINES(TILES * BLOCK)
#define U_STEP ODD_LINES(BLOCK * WIDTH)
// A block's weights lie in this many runs of memory.
#define RUNS (BACKWARD ? BLOCK : WIDTH)
#define RUN_LINES (BLOCKS(9 * BLOCK * WIDTH / RUNS, 16) + 1)
#define FETCHES BLOCKS(RUNS * RUN_LINES, 30 * (TILES / ROWS))

// Fetches one share of a block's weights.
INLINE void fetch_weights(global const float *w, uint share) {
    UNROLLED for (uint i = 0; i < FETCHES; i++) {
        uint line = LEAST(share * FETCHES + i, RUNS * RUN_LINES - 1);
        PREFETCH(w + (long)(line / RUN_LINES) * (BACKWARD ? W_DEPTH : W_COLUMN) + line % RUN_LINES * 16);
    }
}

// Whether a tile that starts at `start` needs the first (0), inner (1) or last (2) positions along an axis.
INLINE bool needs(int kind, int start, int size) { return kind == 0 ? start >= 0 : kind == 1 || start + 4 <= size; }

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
    count = LEAST(TILES, count - tiles * TILES);
    staged += tiles * (DEPTH / BLOCK) * 36 * V_STEP;
    float weights[36 * U_STEP] ALIGNED;
    float8 products[TILES][37][VECTORS] ALIGNED;
    int lists[9][TILES], lengths[9];
    list_tiles(lists, lengths, first, count);
    ROLLED for (int t = 0; t < count; t++)
        ROLLED for (int i = 0; i < 36 * VECTORS; i++) ((float8 *)products[t])[i] = 0;
    ROLLED for (long d = 0; d < DEPTH; d += BLOCK) {
        ROLLED for (int k = 0; k < BLOCK; k++)
            ROLLED for (int j = 0; j < VECTORS; j++)
                transform_weights(weights + k * WIDTH + 8 * j, U_STEP,
                                  w + START(panel * VECTORS + j, 8, COLUMNS) * W_COLUMN + (d + k) * W_DEPTH, W_COLUMN, COLUMNS);
        global const float *next = w + panel * WIDTH * W_COLUMN + (d + BLOCK < DEPTH ? (d + BLOCK) * W_DEPTH : WIDTH * W_COLUMN);
        uint share = 0;
        ROLLED for (uint position = 0; position < 36; position++, staged += V_STEP) {
            int kind = (position / 6 + 3) / 4 * 3 + (position % 6 + 3) / 4;
            ROLLED for (const int *t = lists[kind]; t < lists[kind] + lengths[kind]; t += ROWS) {
                fetch_weights(next, share++);
                global const float *rows[ROWS];
                UNROLLED for (int i = 0; i < ROWS; i++) rows[i] = staged + (long)t[i] * BLOCK;
                float8 sums[ROWS][VECTORS];
                EACH_SUM sums[i][j] = products[t[i]][position][j];
                multiply(sums, rows, 1, weights + position * U_STEP, WIDTH, BLOCK, (size_t)(rows[0] + 3 * ROWS * BLOCK), ROWS);
                EACH_SUM products[t[i]][position][j] = sums[i][j];
            }
        }
    }
    ROLLED for (int t = 0; t < count; t++) {
        int3 place = place_of(first + t);
        ROLLED for (int j = 0; j < LEAST(VECTORS, BLOCKS(COLUMNS, 8) - panel * VECTORS); j++)
            transform_output(out, &products[t][0][j], place, START(panel * VECTORS + j, 8, COLUMNS) EPILOGUE_ARGUMENTS);
    }
}
