// Lays weights out as [group][panel][tap][depth][8 * VECTORS], the order in which the inner loop reads them.
// ZEROS zeros follow, for reads of the padding to point at.
#include "cpu/vectors.cl"
#include "cpu/phases.cl"

#define TAPS (TAPS_Y * TAPS_X)
#define PANEL_SIZE ((long)TAPS * DEPTH * 8 * VECTORS)

INLINE float8 gather(global const float *w, int first, int phase, int tap) {
    float8 value = 0;
    if (!MERGED && COLUMNS >= 8) {
        int r = WEIGHT_Y(tap / TAPS_X, phase), s = WEIGHT_X(tap % TAPS_X, phase);
        if (r < 0 || s < 0) return value;
        w += (long)first * W_COLUMN + r * WINDOW_W + s;
        if (W_COLUMN == 1) return LOAD(global, w);
        UNROLLED for (int lane = 0; lane < 8; lane++) value[lane] = w[(long)lane * W_COLUMN];
        return value;
    }
    ROLLED for (int lane = 0; lane < LEAST(8, PANEL_COLUMNS); lane++) {
        if (MERGED) phase = (first + lane) / COLUMNS;
        int r = WEIGHT_Y(tap / TAPS_X, phase), s = WEIGHT_X(tap % TAPS_X, phase);
        if (r >= 0 && s >= 0) value[lane] = w[(long)((first + lane) % COLUMNS) * W_COLUMN + r * WINDOW_W + s];
    }
    return value;
}

CPU_KERNEL KERNEL_NAME(INPUT(w), OUTPUT(packed)) {
    OPEN_INPUT(w);
    OPEN_OUTPUT(packed);
    int panel = get_global_id(0);
    long group = get_global_id(1);
    if (panel == 0 && group == 0)
        ROLLED for (int i = 0; i < ZEROS; i++) packed[GROUPS * PANELS * PANEL_SIZE + i] = 0;
    w += group * W_GROUP;
    packed += (group * PANELS + panel) * PANEL_SIZE;
    ROLLED for (long d = 0; d < DEPTH; d++)
        ROLLED for (int j = 0; j < VECTORS; j++) {
            int first = START(panel % PHASE_PANELS * VECTORS + j, 8, PANEL_COLUMNS);
            ROLLED for (int tap = 0; tap < TAPS; tap++)
                STORE(global, packed + (((long)tap * DEPTH + d) * VECTORS + j) * 8,
                      gather(w + d * W_DEPTH, first, panel / PHASE_PANELS, tap));
        }
}
