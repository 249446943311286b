// Adds the slices of partial[slice][group][block][panel][tap * BLOCK + channel][WIDTH] in a fixed order,
// and stores them as dw[filter][channel][tap]. A work-item takes a vector of filters.
#include "cpu/vectors.cl"

#define WIDTH (LANES * VECTORS)
#define PANELS CEIL_DIV(FILTERS, WIDTH)
#define CHANNEL_BLOCKS CEIL_DIV(CHANNELS, BLOCK)
#define SLICE_SIZE ((long)GROUPS * CHANNEL_BLOCKS * PANELS * PATCH * WIDTH)

CPU_KERNEL KERNEL_NAME(INPUT(partial), OUTPUT(dw) VARIABLE_PARAMETERS) {
    OPEN_INPUT(partial);
    OPEN_OUTPUT(dw);
    int vector = get_global_id(0);
    long group = get_global_id(1);
    dw += (group * FILTERS + START(vector, LANES, FILTERS)) * CHANNELS * TAPS;
    ROLLED for (int channel = 0; channel < CHANNELS; channel++) {
        int block = channel / BLOCK;
        long panel = (group * CHANNEL_BLOCKS + block) * PANELS + vector / VECTORS;
        global const float *from =
            partial + (panel * PATCH + channel - START(block, BLOCK, CHANNELS)) * WIDTH + vector % VECTORS * LANES;
        ROLLED for (long tap = 0; tap < TAPS; tap++) {
            floatN sum = 0;
            ROLLED for (int slice = 0; slice < SLICES; slice++)
                sum += LOAD(global, from + slice * SLICE_SIZE + tap * BLOCK * WIDTH);
            UNROLLED for (long lane = 0; lane < LANES; lane++)
                if (lane < FILTERS) dw[(lane * CHANNELS + channel) * TAPS + tap] = sum[lane];
        }
    }
}
