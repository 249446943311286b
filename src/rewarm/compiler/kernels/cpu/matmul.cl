// c = a @ b. Unless PACKED, b is read in place, and the last panel overlaps its neighbour.
#include "cpu/vectors.cl"
#define A_SPACE global
#define B_SPACE global
#include "cpu/tile.cl"
#include "cpu/store.cl"

#define PANELS CEIL_DIV(COLUMNS, WIDTH)
#define PACE (FETCH_ROWS ? 4 * CEIL_DIV(ROWS, 4 * PANELS) : SHARE * FETCH_AHEAD)

CPU_KERNEL KERNEL_NAME(INPUT(a), INPUT(b), OUTPUT(c) EPILOGUE_BUFFERS) {
    OPEN_INPUT(a);
    OPEN_INPUT(b);
    OPEN_OUTPUT(c);
    EPILOGUE_OPEN
    long batch = get_global_id(2);
    EACH_TILE {
        long row = START(sweep + turn, ROWS, ALL_ROWS), first = START(panel, WIDTH, COLUMNS);
        global const float *rows[ROWS], *columns = b + batch * B_BATCH + (PACKED ? panel * DEPTH * B_DEPTH : first);
        UNROLLED for (long i = 0; i < ROWS; i++) rows[i] = a + batch * A_BATCH + row * A_ROW + i * A_ROW;
        floatN sums[ROWS][VECTORS], results[ROWS][VECTORS];
        START_SUMS(b + PANELS * DEPTH * B_DEPTH + panel * WIDTH);
        if (FETCH_RESULTS) UNROLLED for (int i = 0; i < ROWS; i++)
            fetch_results(c, batch * ALL_ROWS + row + i, first, WIDTH EPILOGUE_ARGUMENTS);
#if FETCH_ROWS
        // The weights stay in the cache, and the first panels of a tile share the fetching of the next tile.
        global const float *ahead = rows[0] + (panel * PACE < ROWS ? ROWS + panel * PACE : 0) * DEPTH;
#else
        // The first tiles to use a panel share the fetching of the next.
        global const float *ahead = columns + DEPTH * (B_DEPTH + SHARE * MIN(turn, B_DEPTH / SHARE - 1));
#endif
        multiply(sums, rows, A_DEPTH, columns, B_DEPTH, DEPTH, (size_t)ahead, PACE);
        EACH_SUM results[i][j] = SUM_OF(sums[i][j]);
        row += batch * ALL_ROWS;
        STORE_LOOP for (int i = 0; i < ROWS; i++)
            UNROLLED for (int j = 0; j < VECTORS; j++) {
                int column = PACKED ? START(panel * VECTORS + j, LANES, COLUMNS) : first + LANES * j;
                put(c, row + i, column, finish(results[i][j], row + i, column EPILOGUE_ARGUMENTS));
            }
    }
}
