// Lays weights out as [group][panel][tap][depth][LANES * VECTORS], the order in which the inner loop reads them.
// PACK steps of depth share a word, with BITS each. ZEROS words of PADDING follow, for reads of the padding to point
// at, and then, if there is a ZERO_POINT, the offset of each sum. A work-item takes one panel; or, where the
// columns are contiguous, SPAN steps of depth of all panels, so that it reads memory in order.
// The shapes may be constants or variables.
#include "cpu/vectors.cl"
#include "cpu/panels.cl"
#include "cpu/transpose.cl"

#define TAPS (TAPS_Y * TAPS_X)
#define VECTOR_SIZE (LANES * PACK * BITS / 32)
#define PANEL_SIZE ((long)TAPS * (DEPTH / PACK) * VECTORS * VECTOR_SIZE)
#define PLACE(tap, d, j) ((((long)(tap) * (DEPTH / PACK) + (d) / PACK) * VECTORS + (j)) * VECTOR_SIZE)
#if INTEGERS
#define WEIGHT char
#else
#define WEIGHT float
#endif

// Stores a vector of weights at step `d`. The rest of each word is left as it is.
INLINE void place(global float *to, long d, floatN value) {
#if BITS == 32
    STORE(global, to, value);
#else
#if INTEGERS
    uintN bits = as_uintN(__builtin_convertvector(value, intN));
#else
    uintN bits = as_uintN(value != value ? (floatN)(NAN) : value);
    bits = (bits + (bits >> 16 & 1) + 0x7fff) >> 16;
#endif
    uint shift = d % PACK * BITS, mask = ((1u << BITS) - 1) << shift;
    bits = bits << shift & mask;
#if PACK * BITS == 32
    STORE(global, to, as_floatN(bits | (as_uintN(LOAD(global, to)) & ~mask)));
#else
    global LOCAL(halves) *words = (global LOCAL(halves) *)to;
    *words = __builtin_convertvector(bits | (__builtin_convertvector(*words, uintN) & ~mask), WITH_LANES(ushort));
#endif
#endif
}

// Where a lane's weights start, or -1 if it has none.
INLINE long start_of(int panel, int vector, int lane, int tap VARIABLE_PARAMETERS) {
    int column = START(panel % PHASE_PANELS * VECTORS + vector, LANES, PANEL_COLUMNS) + lane;
    int phase = MERGED ? column / COLUMNS : panel / PHASE_PANELS;
    int r = WEIGHT_Y(tap / TAPS_X, phase), s = WEIGHT_X(tap % TAPS_X, phase);
    return column >= PANEL_COLUMNS || r < 0 || s < 0 ? -1 : (long)(column % COLUMNS) * W_COLUMN + r * WINDOW_W + s;
}

INLINE void pack_by_gathering(global float *packed, global float *offsets, global const WEIGHT *w,
                              int panel VARIABLE_PARAMETERS) {
    ROLLED for (int j = 0; j < VECTORS; j++) {
        floatN total = 0;
        ROLLED for (int tap = 0; tap < TAPS; tap++) {
            long starts[LANES];
            ROLLED for (int lane = 0; lane < LANES; lane++)
                starts[lane] = start_of(panel, j, lane, tap VARIABLE_ARGUMENTS);
            ROLLED for (long d = 0; d < DEPTH; d++) {
                floatN value;
                UNROLLED for (int lane = 0; lane < LANES; lane++)
                    value[lane] = starts[lane] < 0 ? 0 : w[starts[lane] + d * W_DEPTH];
                place(packed + PLACE(tap, d, j), d, value);
                total += value;
            }
        }
        if (INTEGERS && ZERO_POINT)
            STORE(global, offsets + LANES * j, as_floatN(__builtin_convertvector(total, intN) * -(int)ZERO_POINT));
    }
}

// For a matrix whose rows are contiguous.
INLINE void pack_by_copying(global float *packed, global const float *w, long first VARIABLE_PARAMETERS) {
    ROLLED for (long panel = 0; panel < PANELS; panel++)
        ROLLED for (long d = first; d < MIN(first + SPAN, DEPTH); d++)
            for (long j = 0; j < VECTORS; j++)
                place(packed + panel * PANEL_SIZE + PLACE(0, d, j), d,
                      LOAD(global, w + d * W_DEPTH + START(panel * VECTORS + j, LANES, COLUMNS)));
}

// For weights that are contiguous in each column.
INLINE void pack_by_transposing(global float *packed, global const float *w, int panel VARIABLE_PARAMETERS) {
    ROLLED for (long j = 0; j < VECTORS; j++)
        ROLLED for (long block = 0; block < CEIL_DIV(TAPS * DEPTH, 8); block++) {
            uint first = START(block, 8, TAPS * DEPTH);
            floatN square[8];
            load_across(square, w + START(panel * VECTORS + j, LANES, COLUMNS) * W_COLUMN + first, W_COLUMN, LANES);
            UNROLLED for (uint i = 0; i < 8; i++)
                place(packed + PLACE((first + i) % TAPS, (first + i) / TAPS, j), (first + i) / TAPS, square[i]);
        }
}

CPU_KERNEL KERNEL_NAME(INPUT(w), OUTPUT(packed) VARIABLE_PARAMETERS) {
    OPEN_INPUT(w);
    OPEN_OUTPUT(packed);
    long item = get_global_id(0), group = get_global_id(1);
    global float *zeros = packed + GROUPS * PANELS * PANEL_SIZE;
    if (item == 0 && group == 0)
        ROLLED for (int i = 0; i < ZEROS; i++) zeros[i] = as_float((uint)PADDING);
    w = (global const float *)((global const WEIGHT *)w + group * W_GROUP);
    packed += group * PANELS * PANEL_SIZE;
    if (!INTEGERS && SPAN)
        pack_by_copying(packed, w, item * SPAN VARIABLE_ARGUMENTS);
    else if (!INTEGERS && !BACKWARD && W_DEPTH == TAPS && COLUMNS >= LANES && TAPS * DEPTH >= 8)
        pack_by_transposing(packed + item * PANEL_SIZE, w, item VARIABLE_ARGUMENTS);
    else
        pack_by_gathering(packed + item * PANEL_SIZE, zeros + ZEROS + (group * PANELS + item) * LANES * VECTORS,
                          (global const WEIGHT *)w, item VARIABLE_ARGUMENTS);
}
