// The weight gradient as a product of filters by (tap, channel), whose depth is the pixels. A part is a group.
#include "gpu/groups.cl"

INLINE Index offset_a(Index part, Index filter, Index pixel) {
    return (pixel * GROUPS + part) * FILTERS + filter;
}

INLINE Index offset_b(Index part, Count pixel, Count column) {
    int y = (int)(pixel / OUT_W % OUT_H) * STRIDE_Y - PAD_Y + (int)(column / CHANNELS / WINDOW_W) * DILATION_Y;
    int x = (int)(pixel % OUT_W) * STRIDE_X - PAD_X + (int)(column / CHANNELS % WINDOW_W) * DILATION_X;
    if (!WITHIN(y, IN_H) || !WITHIN(x, IN_W)) return -1;
    return (((pixel / (OUT_H * OUT_W) * IN_H + y) * IN_W + x) * GROUPS + part) * CHANNELS + column % CHANNELS;
}

INLINE void emit(global float *dw, Index part, Index filter, Count column, float value EPILOGUE_PARAMETERS) {
    dw[(part * FILTERS + filter) * N + column % CHANNELS * (WINDOW_H * WINDOW_W) + column / CHANNELS] = value;
}

#include "gpu/product.cl"
