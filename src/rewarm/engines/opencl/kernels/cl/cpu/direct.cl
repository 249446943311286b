// Convolution, or its input gradient, as a product whose rows are read in place from the picture.
// Position (y, x) of a GRID_H x GRID_W grid reads from y * STRIDE_Y + ORIGIN_Y + tap * STEP_Y.
// With POOL == 2 a tile's rows are pooled pixels, and their four corners are computed in turn.
#include "cpu/vectors.cl"
#define A_SPACE global
#define B_SPACE global
#include "cpu/tile.cl"
#include "cpu/store.cl"
#include "cpu/phases.cl"

#define SPOTS_H (GRID_H / POOL)
#define SPOTS_W (GRID_W / POOL)
#define SPOTS ((long)BATCH * SPOTS_H * SPOTS_W)
#define PANEL_SIZE ((long)TAPS_Y * TAPS_X * DEPTH * WIDTH)
// Unchecked taps that lie side by side are one run.
#define RUN_TAPS (!CHECKED && GROUPS == 1 && STEP_X == 1 && (MERGED || PHASES == 1) ? TAPS_X : 1)

INLINE void convolve(float8 sums[ROWS][VECTORS], global const float *in, global const float *weights,
                     global const float *zeros, int image[ROWS], int y[ROWS], int x[ROWS], int phase, long ahead) {
    global const float *corner[ROWS];
    UNROLLED for (int i = 0; i < ROWS; i++)
        corner[i] = in + (((long)image[i] * IN_H + y[i] * STRIDE_Y + ORIGIN_Y) * IN_W + x[i] * STRIDE_X + ORIGIN_X) * IN_PITCH;
    EACH_SUM sums[i][j] = 0;
    ROLLED for (int r = 0; r < TAPS_Y; r++)
        ROLLED for (int s = 0; s < TAPS_X; s += RUN_TAPS) {
            if (!MERGED && PHASES > 1 && (WEIGHT_Y(r, phase) < 0 || WEIGHT_X(s, phase) < 0)) continue;
            global const float *rows[ROWS];
            UNROLLED for (int i = 0; i < ROWS; i++) {
                bool inside = WITHIN(y[i] * STRIDE_Y + ORIGIN_Y + r * STEP_Y, IN_H)
                            & WITHIN(x[i] * STRIDE_X + ORIGIN_X + s * STEP_X, IN_W);
                rows[i] = !CHECKED || inside ? corner[i] + ((long)r * STEP_Y * IN_W + s * STEP_X) * IN_PITCH : zeros;
            }
            long done = (long)(r * TAPS_X + s) * DEPTH;
            multiply(sums, rows, 1, weights + done * WIDTH, WIDTH, RUN_TAPS * DEPTH,
                     (size_t)(weights + ahead + 4 * done), 4 * FETCH_AHEAD);
        }
}

// The row of the result that a phase of a position stands for, or -1 if it is cropped.
INLINE long row_of(int image, int y, int x, int phase) {
    y = y * SPREAD_Y + phase / SPREAD_X - CROP_Y;
    x = x * SPREAD_X + phase % SPREAD_X - CROP_X;
    return PHASES == 1 || (WITHIN(y, OUT_H) && WITHIN(x, OUT_W)) ? ((long)image * OUT_H + y) * OUT_W + x : -1;
}

CPU_KERNEL KERNEL_NAME(INPUT(in), INPUT(packed), OUTPUT(out) EPILOGUE_BUFFERS) {
    OPEN_INPUT(in);
    OPEN_INPUT(packed);
    OPEN_OUTPUT(out);
    EPILOGUE_OPEN
    int group = GROUPS > 1 ? get_global_id(2) : 0, first_panel = get_global_id(1 - TILE_AXIS) * ITEM_PANELS;
    long first_tile = get_global_id(TILE_AXIS) * (SWEEPS * TILES);
    long end_tile = LEAST(first_tile + SWEEPS * TILES, BLOCKS(SPOTS, ROWS));
    ROLLED for (long sweep = first_tile; sweep < end_tile; sweep += TILES) {
        int images[TILES][ROWS], ys[TILES][ROWS], xs[TILES][ROWS];
        ROLLED for (int t = 0; t < TILES; t++)
            UNROLLED for (int i = 0; i < ROWS; i++) {
                uint spot = START(sweep + t, ROWS, SPOTS) + i;
                images[t][i] = spot / (SPOTS_H * SPOTS_W);
                ys[t][i] = spot / SPOTS_W % SPOTS_H * POOL;
                xs[t][i] = spot % SPOTS_W * POOL;
            }
        ROLLED for (int panel = first_panel; panel < LEAST(first_panel + ITEM_PANELS, PANELS); panel++)
            ROLLED for (int t = 0; t < TILES && sweep + t < end_tile; t++) {
                long spot = START(sweep + t, ROWS, SPOTS);
                int phase = panel / PHASE_PANELS;
                float8 best[ROWS][VECTORS];
                ROLLED for (int corner = 0; corner < POOL * POOL; corner++) {
                    int y[ROWS], x[ROWS];
                    UNROLLED for (int i = 0; i < ROWS; i++) y[i] = ys[t][i] + corner / 2, x[i] = xs[t][i] + corner % 2;
                    float8 sums[ROWS][VECTORS], results[ROWS][VECTORS];
                    convolve(sums, in + group * DEPTH, packed + ((long)group * PANELS + panel) * PANEL_SIZE,
                             packed + GROUPS * PANELS * PANEL_SIZE, images[t], y, x, phase,
                             PANEL_SIZE + PANEL_SIZE / (WIDTH / 4) * LEAST(t, WIDTH / 4 - 1));
                    EACH_SUM results[i][j] = sums[i][j];

                    STORE_LOOP for (int i = 0; i < ROWS; i++) {
#if MERGED
                        ROLLED for (int lane = 0; lane < LEAST(WIDTH, BLOCKS(PANEL_COLUMNS, 8) * 8); lane++) {
                            uint merged = START(panel * VECTORS + lane / 8, 8, PANEL_COLUMNS) + lane % 8;
                            long row = row_of(images[t][i], y[i], x[i], merged / COLUMNS);
                            int column = group * COLUMNS + merged % COLUMNS;
                            if (row >= 0 && merged < PANEL_COLUMNS)
                                out[row * OUT_PITCH + column] =
                                    epilogue1(((float *)results[i])[lane], row, column EPILOGUE_ARGUMENTS);
                        }
#else
                        long row = PHASES == 1 && POOL == 1 ? spot + i : row_of(images[t][i], y[i], x[i], phase);
                        if (PHASES > 1 && row < 0) continue;
                        UNROLLED for (int j = 0; j < VECTORS; j++) {
                            int column = group * COLUMNS + START(panel % PHASE_PANELS * VECTORS + j, 8, COLUMNS);
                            float8 value = finish(results[i][j], row, column EPILOGUE_ARGUMENTS);
                            if (POOL > 1) best[i][j] = value = corner ? larger(value, best[i][j]) : value;
                            if (corner == POOL * POOL - 1) put(out, POOL > 1 ? spot + i : row, column, value);
                        }
#endif
                    }
                }
            }
    }
}
