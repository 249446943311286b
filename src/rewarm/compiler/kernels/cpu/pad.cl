// Copies images of few channels into a frame of PADDING words, so that a window's row is one unchecked run.
#include "cpu/vectors.cl"

CPU_KERNEL KERNEL_NAME(INPUT(x), OUTPUT(padded) VARIABLE_PARAMETERS) {
    OPEN_INPUT(x);
    OPEN_OUTPUT(padded);
    float padding = as_float((uint)PADDING);
    long line = get_global_id(0), image = get_global_id(1), y = line + ORIGIN_Y;
    padded += (image * PADDED_H + line) * PADDED_W * CHANNELS;
    long first = MIN(MAX(-ORIGIN_X, 0), PADDED_W) * CHANNELS;
    long end = WITHIN(y, IN_H) ? MAX(MIN(IN_W - ORIGIN_X, PADDED_W) * CHANNELS, first) : first;
    long from = ((image * IN_H + y) * IN_W + ORIGIN_X) * CHANNELS, i = 0;
    ROLLED for (; i < first; i++) padded[i] = padding;
    ROLLED for (; i + 8 <= end; i += 8) STORE8(global, padded + i, LOAD8(global, x + from + i));
    ROLLED for (; i < PADDED_W * CHANNELS; i++) padded[i] = i < end ? x[from + i] : padding;
}
