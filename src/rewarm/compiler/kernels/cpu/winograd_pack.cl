// Transforms weights once, into [panel][position][depth][LANES * VECTORS].
#include "cpu/vectors.cl"
#include "cpu/winograd.cl"
#define B_SPACE global
#define G_SPACE private
#include "cpu/winograd_weights.cl"

CPU_KERNEL KERNEL_NAME(INPUT(w), OUTPUT(packed) VARIABLE_PARAMETERS) {
    OPEN_INPUT(w);
    OPEN_OUTPUT(packed);
    long panel = get_global_id(0);
    ROLLED for (long d = 0; d < DEPTH; d++)
        ROLLED for (int j = 0; j < VECTORS; j++) {
            floatN g[TAPS];
            long column = START(panel * VECTORS + j, LANES, COLUMNS);
            gather_weights(g, 1, w + column * W_COLUMN + d * W_DEPTH, W_COLUMN, COLUMNS);
            global float *to = packed + panel * 36 * U_STEP + (d * VECTORS + j) * LANES;
            UNROLLED for (int row = 0; row < 6; row++)
                transform_weights(to + 6 * row * U_STEP, U_STEP, (const float *)g, LANES, row);
        }
}
