// Transforms weights once, into [panel][position][depth][8 * VECTORS].
#include "cpu/vectors.cl"
#include "cpu/winograd.cl"
#define B_SPACE global
#include "cpu/winograd_weights.cl"

CPU_KERNEL KERNEL_NAME(INPUT(w), OUTPUT(packed) VARIABLE_PARAMETERS) {
    OPEN_INPUT(w);
    OPEN_OUTPUT(packed);
    long panel = get_global_id(0);
    ROLLED for (long d = 0; d < DEPTH; d++)
        ROLLED for (int j = 0; j < VECTORS; j++)
            transform_weights(packed + panel * 36 * U_STEP + (d * VECTORS + j) * 8, U_STEP,
                              w + START(panel * VECTORS + j, 8, COLUMNS) * W_COLUMN + d * W_DEPTH, W_COLUMN, COLUMNS);
}
