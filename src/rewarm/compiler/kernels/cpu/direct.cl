// Convolution, or its input gradient, as a product whose rows are read in place from the image.
// Position (y, x) of a GRID_H x GRID_W grid reads from y * STRIDE_Y + ORIGIN_Y + tap * STEP_Y.
// With POOL == 2 a tile's rows are pooled pixels, and their four corners are computed in turn.
#include "cpu/vectors.cl"
#define A_SPACE global
#define B_SPACE global
#include "cpu/tile.cl"
#include "cpu/store.cl"
#include "cpu/panels.cl"

// How a tile's rows are chosen. Consecutive pixels waste nothing. Within one line they lie at fixed
// distances, which saves address work on short sums. One pixel of several images can skip padded taps.
#define CONSECUTIVE 0
#define IN_A_LINE 1
#define ACROSS_IMAGES 2

#define SPOTS_H (GRID_H / POOL)
#define SPOTS_W (GRID_W / POOL)
#define PANEL_SIZE ((long)TAPS_Y * TAPS_X * DEPTH * WIDTH)
// Unchecked taps that lie side by side are one run.
#define RUN_TAPS (!CHECKED && GROUPS == 1 && STEP_X == 1 && (MERGED || PHASES == 1) ? TAPS_X : 1)

typedef struct { long image, y, x; } LOCAL(Spot);
#define Spot LOCAL(Spot)

INLINE Spot locate(uint tile, int i, int corner) {
    Spot spot;
    if (ORDER == IN_A_LINE) {
        uint line = tile / CEIL_DIV(SPOTS_W, ROWS);
        spot.image = line / SPOTS_H, spot.y = line % SPOTS_H;
        spot.x = START((long)(tile % CEIL_DIV(SPOTS_W, ROWS)), ROWS, SPOTS_W) + i;
    } else {
        uint flat = ORDER == CONSECUTIVE ? START((long)tile, ROWS, (long)BATCH * SPOTS_H * SPOTS_W) + i : tile;
        spot.image = flat / (SPOTS_H * SPOTS_W), spot.y = flat / SPOTS_W % SPOTS_H, spot.x = flat % SPOTS_W;
        if (ORDER == ACROSS_IMAGES) spot.image = START(spot.image, ROWS, BATCH) + i;
    }
    spot.y = spot.y * POOL + corner / 2, spot.x = spot.x * POOL + corner % 2;
    return spot;
}

INLINE void convolve(floatN sums[ROWS][VECTORS], global const float *in, global const float *weights,
                     global const float *zeros, uint tile, int corner, int phase, long ahead) {
    global const float *origin[ROWS];
    long y[ROWS], x[ROWS];
    UNROLLED for (int i = 0; i < ROWS; i++) {
        Spot spot = locate(tile, i, corner);
        y[i] = spot.y * STRIDE_Y + ORIGIN_Y, x[i] = spot.x * STRIDE_X + ORIGIN_X;
        if (ORDER == CONSECUTIVE || i == 0) origin[i] = in + ((spot.image * IN_H + y[i]) * IN_W + x[i]) * IN_PITCH;
        else origin[i] = origin[0] + (ORDER == IN_A_LINE ? POOL * STRIDE_X : (long)IN_H * IN_W) * IN_PITCH * i;
    }
#if SHORT_RUNS
    // One loop for all the window's lines, since each line alone is too short to repay a loop.
    ROLLED for (long d = 0; d < TAPS_X * DEPTH; d++)
        UNROLLED for (long r = 0; r < TAPS_Y; r++)
            multiply_once(sums, origin, r * STEP_Y * IN_W * IN_PITCH + d, weights + (r * TAPS_X * DEPTH + d) * WIDTH);
#else
    ROLLED for (long r = 0; r < TAPS_Y; r++)
        ROLLED for (long s = 0; s < TAPS_X; s += RUN_TAPS) {
            if (!MERGED && PHASES > 1 && (WEIGHT_Y(r, phase) < 0 || WEIGHT_X(s, phase) < 0)) continue;
            if (CHECKED && ORDER != CONSECUTIVE && !WITHIN(y[0] + r * STEP_Y, IN_H)) continue;
            if (CHECKED && ORDER == ACROSS_IMAGES && !WITHIN(x[0] + s * STEP_X, IN_W)) continue;
            global const float *rows[ROWS];
            UNROLLED for (int i = 0; i < ROWS; i++) {
                bool inside = (ORDER == IN_A_LINE || WITHIN(y[i] + r * STEP_Y, IN_H)) & WITHIN(x[i] + s * STEP_X, IN_W);
                bool real = !CHECKED || ORDER == ACROSS_IMAGES || inside;
                rows[i] = real ? origin[i] + (r * STEP_Y * IN_W + s * STEP_X) * IN_PITCH : zeros;
            }
            long done = (r * TAPS_X + s) * DEPTH;
            multiply(sums, rows, 1, weights + done * WIDTH, WIDTH, RUN_TAPS * DEPTH,
                     (size_t)(weights + ahead + SHARE * done), SHARE * FETCH_AHEAD);
        }
#endif
}

// The row of the result that a phase of a position stands for, or -1 if it is cropped.
INLINE long row_of(Spot spot, int phase) {
    long y = spot.y * SPREAD_Y + phase / SPREAD_X - CROP_Y, x = spot.x * SPREAD_X + phase % SPREAD_X - CROP_X;
    return PHASES == 1 || (WITHIN(y, OUT_H) && WITHIN(x, OUT_W)) ? (spot.image * OUT_H + y) * OUT_W + x : -1;
}

INLINE void store_merged(global float *out, const float *results, Spot spot, int panel, int group EPILOGUE_PARAMETERS) {
    ROLLED for (int lane = 0; lane < MIN(WIDTH, CEIL_DIV(PANEL_COLUMNS, LANES) * LANES); lane++) {
        uint merged = START(panel * VECTORS + lane / LANES, LANES, PANEL_COLUMNS) + lane % LANES;
        long row = row_of(spot, merged / COLUMNS);
        int column = group * COLUMNS + merged % COLUMNS;
        if (row >= 0 && merged < PANEL_COLUMNS)
            *PLACE_OF(out, row, column) = narrowed((floatN)(epilogue1(results[lane], row, column EPILOGUE_ARGUMENTS))).s0;
    }
}

INLINE void compute_tile(global float *out, global const float *in, global const float *packed,
                         int group, int panel, uint tile, int turn EPILOGUE_PARAMETERS) {
    int phase = panel / PHASE_PANELS;
    floatN best[ROWS][VECTORS];
    EACH_SUM best[i][j] = -INFINITY;
    ROLLED for (int corner = 0; corner < POOL * POOL; corner++) {
        global const float *weights = packed + ((long)group * PANELS + panel) * PANEL_SIZE;
        floatN sums[ROWS][VECTORS], results[ROWS][VECTORS];
        global const float *zeros = packed + GROUPS * PANELS * PANEL_SIZE;
        START_SUMS(zeros + DEPTH + (group * PANELS + panel) * WIDTH);
        if (FETCH_RESULTS) ROLLED for (int i = 0; i < ROWS; i++)
            fetch_results(out, row_of(locate(tile, i, 0), phase), group * COLUMNS + panel % PHASE_PANELS * WIDTH,
                          WIDTH EPILOGUE_ARGUMENTS);
        convolve(sums, in + group * DEPTH, weights, zeros, tile, corner, phase,
                 PANEL_SIZE + PANEL_SIZE / (WIDTH / SHARE) * MIN(turn, WIDTH / SHARE - 1));
        EACH_SUM results[i][j] = SUM_OF(sums[i][j]);
        STORE_LOOP for (int i = 0; i < ROWS; i++) {
            Spot spot = locate(tile, i, corner);
            if (MERGED) store_merged(out, (const float *)results[i], spot, panel, group EPILOGUE_ARGUMENTS);
            long row = row_of(spot, phase);
            if (MERGED || (PHASES > 1 && row < 0)) continue;
            UNROLLED for (int j = 0; j < VECTORS; j++) {
                int column = group * COLUMNS + START(panel % PHASE_PANELS * VECTORS + j, LANES, COLUMNS);
                floatN value = finish(results[i][j], row, column EPILOGUE_ARGUMENTS);
                if (POOL == 1) put(out, row, column, value);
                else best[i][j] = larger(value, best[i][j]);
            }
        }
    }
    if (POOL > 1) STORE_LOOP for (int i = 0; i < ROWS; i++) {
        Spot spot = locate(tile, i, 0);
        long row = (spot.image * SPOTS_H + (spot.y >> 1)) * SPOTS_W + (spot.x >> 1);
        UNROLLED for (int j = 0; j < VECTORS; j++)
            put(out, row, group * COLUMNS + START(panel * VECTORS + j, LANES, COLUMNS), best[i][j]);
    }
}

CPU_KERNEL KERNEL_NAME(INPUT(in), INPUT(packed), OUTPUT(out) EPILOGUE_BUFFERS) {
    OPEN_INPUT(in);
    OPEN_INPUT(packed);
    OPEN_OUTPUT(out);
    EPILOGUE_OPEN
    int group = GROUPS > 1 ? get_global_id(2) : 0;
    EACH_TILE compute_tile(out, in, packed, group, panel, sweep + turn, turn EPILOGUE_ARGUMENTS);
}
