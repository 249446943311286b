// Adds SLICES arrays of SIZE floats in a fixed order. A work-item takes SPAN elements.

kernel void KERNEL_NAME(INPUT(partial), OUTPUT(total) VARIABLE_PARAMETERS) {
    OPEN_INPUT(partial);
    OPEN_OUTPUT(total);
    long first = get_global_id(0) * SPAN, end = MIN(first + SPAN, SIZE);
    for (long i = first; i < end; i++) total[i] = partial[i];
    for (long slice = 1; slice < SLICES; slice++)
        for (long i = first; i < end; i++) total[i] += partial[slice * SIZE + i];
}
