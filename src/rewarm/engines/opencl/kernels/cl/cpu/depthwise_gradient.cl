// The depthwise weight gradient of one slice of the lines, as partial[slice][vector][tap][8].
#include "cpu/vectors.cl"

#define LINES ((long)BATCH * OUT_H)
#define VECTOR_SIZE (WINDOW_H * WINDOW_W * 8)

CPU_KERNEL KERNEL_NAME(INPUT(x), INPUT(dy), OUTPUT(partial)) {
    OPEN_INPUT(x);
    OPEN_INPUT(dy);
    OPEN_OUTPUT(partial);
    long slice = get_global_id(0);
    partial += slice * BLOCKS(GROUPS, 8) * VECTOR_SIZE;
    ROLLED for (long i = 0; i < BLOCKS(GROUPS, 8) * VECTOR_SIZE; i += 8) STORE(global, partial + i, 0);
    ROLLED for (long line = LINES * slice / SLICES; line < LINES * (slice + 1) / SLICES; line++)
        ROLLED for (long v = 0; v < BLOCKS(GROUPS, 8); v++)
            ROLLED for (int r = 0; r < WINDOW_H; r++) {
                long y = line % OUT_H * STRIDE_Y - PAD_Y + r * DILATION_Y;
                if (!WITHIN(y, IN_H)) continue;
                global const float *inputs = x + (line / OUT_H * IN_H + y) * IN_W * GROUPS + START(v, 8, GROUPS);
                global const float *gradients = dy + line * OUT_W * GROUPS + START(v, 8, GROUPS);
                float8 sums[WINDOW_W];
                UNROLLED for (int s = 0; s < WINDOW_W; s++) sums[s] = 0;
                ROLLED for (long i = 0; i < OUT_W; i++)
                    UNROLLED for (int s = 0; s < WINDOW_W; s++) {
                        long from = i * STRIDE_X - PAD_X + s * DILATION_X;
                        if (WITHIN(from, IN_W))
                            sums[s] = LOAD(global, inputs + from * GROUPS) * LOAD(global, gradients + i * GROUPS) + sums[s];
                    }
                global float *kept = partial + v * VECTOR_SIZE + r * WINDOW_W * 8;
                UNROLLED for (int s = 0; s < WINDOW_W; s++) STORE(global, kept + 8 * s, LOAD(global, kept + 8 * s) + sums[s]);
            }
}
