// The depthwise weight gradient of one slice of the lines, as partial[slice][vector][tap][LANES].
// SPAN pixels' gradients stay in registers while each input under their windows is loaded once.
#include "cpu/vectors.cl"

#define LINES ((long)BATCH * OUT_H)
#define VECTOR_SIZE (WINDOW_H * WINDOW_W * LANES)
#define LAST_START ((OUT_W - 1) / SPAN * SPAN)

INLINE void add_line(global float *kept, const floatN gradients[SPAN], global const float *x, long left) {
    floatN sums[WINDOW_W];
    UNROLLED for (int s = 0; s < WINDOW_W; s++) sums[s] = 0;
    UNROLLED for (int u = -PAD_X; u <= (SPAN - 1) * STRIDE_X + (WINDOW_W - 1) * DILATION_X - PAD_X; u++) {
        bool safe = u >= 0 && LAST_START * STRIDE_X + u < IN_W;
        floatN value = safe || WITHIN(left + u, IN_W) ? LOAD(global, x + (long)u * GROUPS) : 0;
        UNROLLED for (int s = 0; s < WINDOW_W; s++) {
            int gap = u + PAD_X - s * DILATION_X;
            if (gap % STRIDE_X == 0 && WITHIN(gap / STRIDE_X, SPAN))
                sums[s] = value * gradients[gap / STRIDE_X] + sums[s];
        }
    }
    UNROLLED for (int s = 0; s < WINDOW_W; s++)
        STORE(global, kept + LANES * s, LOAD(global, kept + LANES * s) + sums[s]);
}

CPU_KERNEL KERNEL_NAME(INPUT(x), INPUT(dy), OUTPUT(partial)) {
    OPEN_INPUT(x);
    OPEN_INPUT(dy);
    OPEN_OUTPUT(partial);
    long slice = get_global_id(0);
    partial += slice * CEIL_DIV(GROUPS, LANES) * VECTOR_SIZE;
    ROLLED for (long i = 0; i < CEIL_DIV(GROUPS, LANES) * VECTOR_SIZE; i += LANES) STORE(global, partial + i, 0);
    ROLLED for (long line = LINES * slice / SLICES; line < LINES * (slice + 1) / SLICES; line++)
        ROLLED for (long span = 0; span < OUT_W; span += SPAN)
            ROLLED for (long v = 0; v < CEIL_DIV(GROUPS, LANES); v++) {
                long column = START(v, LANES, GROUPS), left = span * STRIDE_X;
                global const float *from = dy + (line * OUT_W + span) * GROUPS + column;
                floatN gradients[SPAN];
                UNROLLED for (long i = 0; i < SPAN; i++)
                    gradients[i] = LAST_START + i < OUT_W || span + i < OUT_W ? LOAD(global, from + i * GROUPS) : 0;
                ROLLED for (int r = 0; r < WINDOW_H; r++) {
                    long y = line % OUT_H * STRIDE_Y - PAD_Y + r * DILATION_Y;
                    if (WITHIN(y, IN_H))
                        add_line(partial + v * VECTOR_SIZE + r * WINDOW_W * LANES, gradients,
                                 x + ((line / OUT_H * IN_H + y) * IN_W + left) * GROUPS + column, left);
                }
            }
}
