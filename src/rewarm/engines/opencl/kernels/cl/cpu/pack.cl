// Lays weights out as [group][panel][tap][depth][8 * VECTORS], the order in which the inner loop reads them.
// ZEROS zeros follow, for reads of the padding to point at. A work-item takes one panel; or, where the
// columns are contiguous, SPAN steps of depth of all panels, so that it reads memory in order.
#include "cpu/vectors.cl"
#include "cpu/panels.cl"
#include "cpu/transpose.cl"

#define TAPS (TAPS_Y * TAPS_X)
#define PANEL_SIZE ((long)TAPS * DEPTH * 8 * VECTORS)
#define PLACE(tap, d, j) ((((long)(tap) * DEPTH + (d)) * VECTORS + (j)) * 8)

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

INLINE void pack_by_gathering(global float *packed, global const float *w, int panel, long first, long end) {
    ROLLED for (long d = first; d < end; d++)
        ROLLED for (int j = 0; j < VECTORS; j++) {
            int column = START(panel % PHASE_PANELS * VECTORS + j, 8, PANEL_COLUMNS);
            ROLLED for (int tap = 0; tap < TAPS; tap++)
                STORE(global, packed + PLACE(tap, d, j), gather(w + d * W_DEPTH, column, panel / PHASE_PANELS, tap));
        }
}

// For weights that are contiguous in each column.
INLINE void pack_by_transposing(global float *packed, global const float *w, int panel) {
    ROLLED for (long j = 0; j < VECTORS; j++)
        ROLLED for (long block = 0; block < BLOCKS(TAPS * DEPTH, 8); block++) {
            uint first = START(block, 8, TAPS * DEPTH);
            float8 square[8];
            UNROLLED for (int lane = 0; lane < 8; lane++)
                square[lane] = LOAD(global, w + (START(panel * VECTORS + j, 8, COLUMNS) + lane) * W_COLUMN + first);
            transpose(square);
            UNROLLED for (uint i = 0; i < 8; i++)
                STORE(global, packed + PLACE((first + i) % TAPS, (first + i) / TAPS, j), square[i]);
        }
}

CPU_KERNEL KERNEL_NAME(INPUT(w), OUTPUT(packed)) {
    OPEN_INPUT(w);
    OPEN_OUTPUT(packed);
    long item = get_global_id(0), group = get_global_id(1);
    if (item == 0 && group == 0)
        ROLLED for (int i = 0; i < ZEROS; i++) packed[GROUPS * PANELS * PANEL_SIZE + i] = 0;
    w += group * W_GROUP;
    packed += group * PANELS * PANEL_SIZE;
#if SPAN
    ROLLED for (int panel = 0; panel < PANELS; panel++)
        pack_by_gathering(packed + panel * PANEL_SIZE, w, panel, item * SPAN, LEAST(item * SPAN + SPAN, DEPTH));
#elif !BACKWARD && W_DEPTH == TAPS && COLUMNS >= 8 && TAPS * DEPTH >= 64
    pack_by_transposing(packed + item * PANEL_SIZE, w, item);
#else
    pack_by_gathering(packed + item * PANEL_SIZE, w, item, 0, DEPTH);
#endif
}
