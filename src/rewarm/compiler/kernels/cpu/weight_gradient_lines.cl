// The weight gradient where x needs no padding and its pixels lie close: x is read in place, in runs of up
// to RUN pixels of one line, RUNS runs at a time. The result is laid out as in weight_gradient.cl.
#include "cpu/vectors.cl"
#define A_SPACE global
#define B_SPACE private
#include "cpu/tile.cl"

#define LINE_RUNS CEIL_DIV(OUT_W, RUN)
#define ALL_RUNS ((long)BATCH * OUT_H * LINE_RUNS)
#define PANELS CEIL_DIV(FILTERS, WIDTH)
#define REAL_PATCH (WINDOW_H * WINDOW_W * CHANNELS)
#define PATCH (CEIL_DIV(REAL_PATCH, ROWS) * ROWS)
// The tiles of a chunk share the fetching of the next chunk's gradients.
#define PACE (4 * CEIL_DIV(FILTERS, 4 * ITEM_PANELS * PATCH / ROWS))

CPU_KERNEL KERNEL_NAME(INPUT(x), INPUT(dy), OUTPUT(partial)) {
    OPEN_INPUT(x);
    OPEN_INPUT(dy);
    OPEN_OUTPUT(partial);
    int first_panel = get_global_id(0) * ITEM_PANELS, panels = MIN(ITEM_PANELS, PANELS - first_panel);
    long slice = get_global_id(2), first = ALL_RUNS * slice / SLICES, end = ALL_RUNS * (slice + 1) / SLICES;
    partial += (slice * PANELS + first_panel) * PATCH * WIDTH;

    floatN gradients[ITEM_PANELS][RUNS * RUN + 1][VECTORS];
    long origins[RUNS], lengths[RUNS], offsets[PATCH];
    ROLLED for (int i = 0; i < PATCH; i++) {
        long row = MIN(i, REAL_PATCH - 1), tap = row / CHANNELS;
        offsets[i] = (tap / WINDOW_W * DILATION_Y * IN_W + tap % WINDOW_W * DILATION_X) * CHANNELS + row % CHANNELS;
    }
    ROLLED for (long chunk = first; chunk < end; chunk += RUNS) {
        int runs = MIN(RUNS, end - chunk);
        global const float *from;
        ROLLED for (int run = 0; run < runs; run++) {
            long line = (chunk + run) / LINE_RUNS, left = (chunk + run) % LINE_RUNS * RUN;
            origins[run] = ((line / OUT_H * IN_H + line % OUT_H * STRIDE_Y) * IN_W + left * STRIDE_X) * CHANNELS;
            lengths[run] = MIN(RUN, OUT_W - left);
            from = dy + (line * OUT_W + left) * FILTERS;
            ROLLED for (int p = 0; p < lengths[run]; p++, from += FILTERS)
                for (int panel = 0; panel < panels; panel++)
                    UNROLLED for (int j = 0; j < VECTORS; j++)
                        gradients[panel][run * RUN + p][j] =
                            load_up_to(from + START((first_panel + panel) * VECTORS + j, LANES, FILTERS), FILTERS);
        }
        ROLLED for (int panel = 0; panel < panels; panel++)
            ROLLED for (int row = 0; row < PATCH; row += ROWS) {
                floatN sums[ROWS][VECTORS];
                EACH_SUM sums[i][j] = 0;
                ROLLED for (int run = 0; run < runs; run++, from += RUN * PACE) {
                    global const float *rows[ROWS];
                    UNROLLED for (int i = 0; i < ROWS; i++) rows[i] = x + origins[run] + offsets[row + i];
                    multiply(sums, rows, STRIDE_X * CHANNELS, (const float *)gradients[panel][run * RUN], WIDTH,
                             OUT_W % RUN ? lengths[run] : RUN, (size_t)from, PACE);
                }
                global float *kept = partial + ((long)panel * PATCH + row) * WIDTH;
                if (chunk > first) EACH_SUM sums[i][j] += LOAD(global, kept + i * WIDTH + LANES * j);
                EACH_SUM STORE(global, kept + i * WIDTH + LANES * j, sums[i][j]);
            }
    }
}
