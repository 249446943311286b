// Depthwise convolution or its input gradient, with vectors along the channels. A work-item takes LINES
// lines of the result, SPAN pixels at a time: each input is loaded once for all the sums that it feeds.
// The VECTORS use a cache line up at once, before pixels a power of two apart push it out.
#include "cpu/vectors.cl"
#include "cpu/store.cl"

#define REACH ((WINDOW_W - 1) * DILATION_X)
#if BACKWARD
// Spans start at multiples of the stride, so which taps meet which pixels is known at compile time.
#define LAST_START (CEIL_DIV(MAX(OUT_W - SPAN, 0), STRIDE_X) * STRIDE_X)
#define LOWEST (PAD_X / STRIDE_X - CEIL_DIV(REACH, STRIDE_X))
#define HIGHEST ((SPAN - 1 + PAD_X) / STRIDE_X)
#define SOURCE(x) ((x) / STRIDE_X)
#define FEEDS(u, s) ((u) * STRIDE_X + (s) * DILATION_X - PAD_X)
#else
#define LAST_START (OUT_W - SPAN)
#define LOWEST (-PAD_X)
#define HIGHEST ((SPAN - 1) * STRIDE_X + REACH - PAD_X)
#define SOURCE(x) ((x) * STRIDE_X)
#define GAP(u, s) ((u) + PAD_X - (s) * DILATION_X)
#define FEEDS(u, s) (GAP(u, s) % STRIDE_X ? -1 : GAP(u, s) / STRIDE_X)
#endif

// The line that tap r of result line y reads, or one outside the image.
INLINE int source_line(int y, int r) {
    if (!BACKWARD) return y * STRIDE_Y - PAD_Y + r * DILATION_Y;
    int reach = y + PAD_Y - r * DILATION_Y;
    return reach % STRIDE_Y ? -1 : reach / STRIDE_Y;
}

#define EACH_VECTOR UNROLLED for (int j = 0; j < VECTORS; j++)

INLINE void add_line(floatN sums[SPAN][VECTORS], global const float *in, global const float *weights, int x) {
    EACH_VECTOR UNROLLED for (int u = LOWEST; u <= HIGHEST; u++) {
        bool safe = u >= 0 && SOURCE(LAST_START) + u < IN_W;
        floatN value = safe || WITHIN(x + u, IN_W) ? LOAD(global, in + (long)u * COLUMNS + LANES * j) : 0;
        UNROLLED for (int s = 0; s < WINDOW_W; s++)
            if (WITHIN(FEEDS(u, s), SPAN))
                sums[FEEDS(u, s)][j] = value * LOAD(global, weights + LANES * (s * VECTORS + j)) + sums[FEEDS(u, s)][j];
    }
}

CPU_KERNEL KERNEL_NAME(INPUT(in), INPUT(packed), OUTPUT(out) EPILOGUE_BUFFERS) {
    OPEN_INPUT(in);
    OPEN_INPUT(packed);
    OPEN_OUTPUT(out);
    EPILOGUE_OPEN
    long first = get_global_id(0) * LINES;
    ROLLED for (long line = first; line < MIN(first + LINES, (long)BATCH * OUT_H); line++)
        ROLLED for (int span = 0; span < OUT_W; span += SPAN) {
            int x = MIN(span, LAST_START), y = line % OUT_H;
            ROLLED for (int v = 0; v < CEIL_DIV(COLUMNS, LANES); v += VECTORS) {
                int column = START(v, LANES, COLUMNS);
                floatN sums[SPAN][VECTORS];
                UNROLLED for (int i = 0; i < SPAN; i++) EACH_VECTOR sums[i][j] = 0;
                ROLLED for (int r = 0; r < WINDOW_H; r++) {
                    long from = source_line(y, r);
                    if (WITHIN(from, IN_H))
                        add_line(sums, in + ((line / OUT_H * IN_H + from) * IN_W + SOURCE(x)) * COLUMNS + column,
                                 packed + ((long)v * WINDOW_H + r * VECTORS) * WINDOW_W * LANES, SOURCE(x));
                }
                long row = line * OUT_W + x;
                UNROLLED for (int i = 0; i < SPAN; i++)
                    if (LAST_START + i < OUT_W || x + i < OUT_W)
                        EACH_VECTOR {
                            floatN value = finish(sums[i][j], row + i, column + LANES * j EPILOGUE_ARGUMENTS);
                            put(out, row + i, column + LANES * j, value);
                        }
            }
        }
}
