// The weight gradient as a product of filters by (tap, channel), whose depth is one slice of the pixels.
// A part is a group. Each slice stores its own share of dw.
#include "gpu/groups.cl"

#define A_BY_DEPTH false
#define B_BY_DEPTH false
#define PIXELS ((Index)BATCH * OUT_H * OUT_W)

INLINE float element_a(global const float *dy, Index part, Index filter, Index pixel) {
    return dy[(pixel * GROUPS + part) * FILTERS + filter];
}

INLINE float element_b(global const float *in, Index part, Count pixel, Count column) {
    int y = (int)(pixel / OUT_W % OUT_H) * STRIDE_Y - PAD_Y + (int)(column / CHANNELS / WINDOW_W) * DILATION_Y;
    int x = (int)(pixel % OUT_W) * STRIDE_X - PAD_X + (int)(column / CHANNELS % WINDOW_W) * DILATION_X;
    if (!WITHIN(y, IN_H) || !WITHIN(x, IN_W)) return 0;
    return in[(((pixel / (OUT_H * OUT_W) * IN_H + y) * IN_W + x) * GROUPS + part) * CHANNELS + column % CHANNELS];
}

INLINE void emit(global float *dw, Index part, Index filter, Count column, float value EPILOGUE_PARAMETERS) {
    dw[(part * FILTERS + filter) * N + column % CHANNELS * (WINDOW_H * WINDOW_W) + column / CHANNELS] = value;
}

#include "gpu/tiled.cl"

GPU_KERNEL KERNEL_NAME(INPUT(x), INPUT(dy), OUTPUT(dw)) {
    OPEN_INPUT(x);
    OPEN_INPUT(dy);
    OPEN_OUTPUT(dw);
    LOCAL_TILES;
    Index slice = get_group_id(2), first = slice * SLICE;
    multiply(tile_a, tile_b, dy, x, dw + (long)slice * GROUPS * M * N, get_group_id(1), first,
             MIN(first + SLICE, PIXELS));
}
