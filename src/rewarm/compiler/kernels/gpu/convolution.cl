// Convolution, or its input gradient, as a product of positions by (tap, channel), read in place.
// A part is one phase of one group.
#include "gpu/groups.cl"
#include "phases.cl"

INLINE Index offset_a(Index part, Count position, Count depth) {
    int y = (int)(position / GRID_W % GRID_H) * STRIDE_Y + ORIGIN_Y + (int)(depth / DEPTH / TAPS_X) * STEP_Y;
    int x = (int)(position % GRID_W) * STRIDE_X + ORIGIN_X + (int)(depth / DEPTH % TAPS_X) * STEP_X;
    if (!WITHIN(y, IN_H) || !WITHIN(x, IN_W)) return -1;
    Index pixel = (position / (GRID_H * GRID_W) * IN_H + y) * IN_W + x;
    return pixel * IN_PITCH + part / PHASES * DEPTH + depth % DEPTH;
}

INLINE Index offset_b(Index part, Index depth, Index column) {
    return (part * (TAPS_Y * TAPS_X * DEPTH) + depth) * COLUMNS + column;
}

INLINE void emit(global float *out, Index part, Count position, Index column, float value EPILOGUE_PARAMETERS) {
    int y = (int)(position / GRID_W % GRID_H) * SPREAD_Y + part % PHASES / SPREAD_X - CROP_Y;
    int x = (int)(position % GRID_W) * SPREAD_X + part % SPREAD_X - CROP_X;
    if (PHASES > 1 && (!WITHIN(y, OUT_H) || !WITHIN(x, OUT_W))) return;
    Index row = PHASES > 1 ? (position / (GRID_H * GRID_W) * OUT_H + y) * OUT_W + x : position;
    column += part / PHASES * COLUMNS;
    out[row * OUT_PITCH + column] = epilogue1(value, row, column EPILOGUE_ARGUMENTS);
}

#include "gpu/product.cl"
