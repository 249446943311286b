// c = a @ b. A work-item takes SWEEPS x TILES tiles of rows through ITEM_PANELS panels of columns.
#include "cpu/vectors.cl"
#define A_SPACE global
#define B_SPACE global
#include "cpu/tile.cl"
#include "cpu/store.cl"

#define PANELS BLOCKS(COLUMNS, WIDTH)
#define ALL_TILES BLOCKS(ALL_ROWS, ROWS)

CPU_KERNEL KERNEL_NAME(INPUT(a), INPUT(b), OUTPUT(c) EPILOGUE_BUFFERS) {
    OPEN_INPUT(a);
    OPEN_INPUT(b);
    OPEN_OUTPUT(c);
    EPILOGUE_OPEN
    long batch = get_global_id(2), first_tile = get_global_id(TILE_AXIS) * (SWEEPS * TILES);
    int first_panel = get_global_id(1 - TILE_AXIS) * ITEM_PANELS;
    long end_tile = LEAST(first_tile + SWEEPS * TILES, ALL_TILES);
    ROLLED for (long sweep = first_tile; sweep < end_tile; sweep += TILES)
        ROLLED for (int panel = first_panel; panel < LEAST(first_panel + ITEM_PANELS, PANELS); panel++)
            ROLLED for (int t = 0; t < TILES && sweep + t < end_tile; t++) {
                long row = START(sweep + t, ROWS, ALL_ROWS);
                global const float *rows[ROWS];
                UNROLLED for (int i = 0; i < ROWS; i++) rows[i] = a + batch * A_BATCH + row * A_ROW + (long)i * A_ROW;
                global const float *columns =
                    b + batch * B_BATCH + (PACKED ? (long)panel * DEPTH * WIDTH : START(panel, WIDTH, COLUMNS));
                float8 sums[ROWS][VECTORS];
                EACH_SUM sums[i][j] = 0;
                multiply(sums, rows, A_DEPTH, columns, B_DEPTH, DEPTH,
                         (size_t)(columns + (long)DEPTH * (WIDTH + 4 * LEAST(t, WIDTH / 4 - 1))), 4 * FETCH_AHEAD);

                row += batch * ALL_ROWS;
                float8 results[ROWS][VECTORS];
                EACH_SUM results[i][j] = sums[i][j];
                STORE_LOOP for (int i = 0; i < ROWS; i++)
                    UNROLLED for (int j = 0; j < VECTORS; j++) {
                        int column = PACKED ? START(panel * VECTORS + j, 8, COLUMNS) : START(panel, WIDTH, COLUMNS) + 8 * j;
                        put(c, row + i, column, finish(results[i][j], row + i, column EPILOGUE_ARGUMENTS));
                    }
            }
}
