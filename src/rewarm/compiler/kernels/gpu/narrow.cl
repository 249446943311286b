// Convolution, or its input gradient, in groups too narrow to fill a tile, such as depthwise ones.
// A work-item sums one result; its neighbours take the next channels, so their loads coalesce.
#include "gpu/groups.cl"

// The place that a tap reads along one axis; it may lie outside the image.
INLINE int source_of(int result, int tap, int stride, int padding, int dilation) {
    if (!BACKWARD) return result * stride - padding + tap * dilation;
    int reach = result + padding - tap * dilation;
    return reach % stride ? -1 : reach / stride;
}

GPU_KERNEL KERNEL_NAME(INPUT(in), INPUT(w), OUTPUT(out) EPILOGUE_BUFFERS) {
    OPEN_INPUT(in);
    OPEN_INPUT(w);
    OPEN_OUTPUT(out);
    EPILOGUE_OPEN
    Count flat = get_global_id(0), row = flat / (GROUPS * COLUMNS), column = flat % (GROUPS * COLUMNS);
    Count image = row / (OUT_H * OUT_W), group = column / COLUMNS;
    if (image >= BATCH) return;
    w += group * W_GROUP + column % COLUMNS * W_COLUMN;
    float sum = 0;
    for (int r = 0; r < WINDOW_H; r++)
        for (int s = 0; s < WINDOW_W; s++) {
            int y = source_of(row / OUT_W % OUT_H, r, STRIDE_Y, PAD_Y, DILATION_Y);
            int x = source_of(row % OUT_W, s, STRIDE_X, PAD_X, DILATION_X);
            if (!WITHIN(y, IN_H) || !WITHIN(x, IN_W)) continue;
            Index pixel = ((image * IN_H + y) * IN_W + x) * IN_PITCH + group * DEPTH;
            for (int d = 0; d < DEPTH; d++) sum = in[pixel + d] * w[d * W_DEPTH + r * WINDOW_W + s] + sum;
        }
    out[row * OUT_PITCH + column] = epilogue1(sum, row, column EPILOGUE_ARGUMENTS);
}
