// c = a @ b. Unless PACKED, b is read in place, and the last panel overlaps its neighbour.
#include "cpu/vectors.cl"
#define A_SPACE global
#define B_SPACE global
#include "cpu/tile.cl"
#include "cpu/store.cl"

#define PANELS CEIL_DIV(COLUMNS, WIDTH)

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
        // The first tiles to use a panel share the fetching of the next.
        multiply(sums, rows, A_DEPTH, columns, B_DEPTH, DEPTH,
                 (size_t)(columns + DEPTH * (B_DEPTH + SHARE * MIN(turn, B_DEPTH / SHARE - 1))), SHARE * FETCH_AHEAD);
        EACH_SUM results[i][j] = SUM_OF(sums[i][j]);
        row += batch * ALL_ROWS;
        STORE_LOOP for (int i = 0; i < ROWS; i++)
            UNROLLED for (int j = 0; j < VECTORS; j++) {
                int column = PACKED ? START(panel * VECTORS + j, LANES, COLUMNS) : first + LANES * j;
                put(c, row + i, column, finish(results[i][j], row + i, column EPILOGUE_ARGUMENTS));
            }
    }
}
