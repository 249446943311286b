// Lays weights out as [group][phase][tap][depth][column], with zeros where a phase lacks a tap.
#include "gpu/groups.cl"
#include "phases.cl"

#define TAPS (TAPS_Y * TAPS_X)

GPU_KERNEL KERNEL_NAME(INPUT(w), OUTPUT(packed)) {
    OPEN_INPUT(w);
    OPEN_OUTPUT(packed);
    Count flat = get_global_id(0), line = flat / COLUMNS, matrix = line / DEPTH, part = matrix / TAPS;
    if (part >= GROUPS * PHASES) return;
    int r = WEIGHT_Y(matrix % TAPS / TAPS_X, part % PHASES), s = WEIGHT_X(matrix % TAPS_X, part % PHASES);
    Index filter = part / PHASES * W_GROUP + flat % COLUMNS * W_COLUMN + line % DEPTH * W_DEPTH;
    packed[flat] = r < 0 || s < 0 ? 0 : w[filter + r * WINDOW_W + s];
}
