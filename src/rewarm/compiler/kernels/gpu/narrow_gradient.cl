// The weight gradient of narrow groups. A work-item sums one weight over one slice of the pixels; its
// neighbours take the next filters, so their loads coalesce.
#include "gpu/groups.cl"

#define ALL_FILTERS (GROUPS * FILTERS)
#define FILTER_SIZE (CHANNELS * WINDOW_H * WINDOW_W)

GPU_KERNEL KERNEL_NAME(INPUT(in), INPUT(dy), OUTPUT(dw)) {
    OPEN_INPUT(in);
    OPEN_INPUT(dy);
    OPEN_OUTPUT(dw);
    Count flat = get_global_id(0), filter = flat % ALL_FILTERS, weight = flat / ALL_FILTERS, slice = get_global_id(1);
    if (weight >= FILTER_SIZE) return;
    int r = weight / WINDOW_W % WINDOW_H, s = weight % WINDOW_W;
    in += filter / FILTERS * CHANNELS + weight / (WINDOW_H * WINDOW_W);
    float sum = 0;
    for (Count pixel = slice * SLICE; pixel < MIN((slice + 1) * SLICE, (Count)BATCH * OUT_H * OUT_W); pixel++) {
        int y = (int)(pixel / OUT_W % OUT_H) * STRIDE_Y - PAD_Y + r * DILATION_Y;
        int x = (int)(pixel % OUT_W) * STRIDE_X - PAD_X + s * DILATION_X;
        if (!WITHIN(y, IN_H) || !WITHIN(x, IN_W)) continue;
        Index source = (pixel / (OUT_H * OUT_W) * IN_H + y) * IN_W + x;
        sum = in[source * GROUPS * CHANNELS] * dy[pixel * ALL_FILTERS + filter] + sum;
    }
    dw[((long)slice * ALL_FILTERS + filter) * FILTER_SIZE + weight] = sum;
}
