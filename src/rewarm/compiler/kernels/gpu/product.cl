// The kernel of an M x N product that is ALL_DEPTH deep, in each of its parts.
// The including file knows what the matrices stand for. It defines emit, and offset_a and offset_b, which are
// negative where an element is padding. A_BY_DEPTH and B_BY_DEPTH say which way a matrix lies in memory, and
// A_WIDTH and B_WIDTH whether four elements can be loaded at once that way.
//
// With SLICES > 1 the depth is cut up, so that more work-groups share a small result. Each slice stores its bare
// sums, and a second launch adds them in a fixed order.
#define RESULT_AT(slice, part, row, column) ((((long)(slice) * PARTS + (part)) * M + (row)) * N + (column))

#if ADDS_SLICES

GPU_KERNEL KERNEL_NAME(INPUT(partial), OUTPUT(out) EPILOGUE_BUFFERS) {
    OPEN_INPUT(partial);
    OPEN_OUTPUT(out);
    EPILOGUE_OPEN
    Count flat = get_global_id(0), row = flat / N, column = flat % N, part = get_global_id(1);
    if (row >= M) return;
    float sum = 0;
    for (int slice = 0; slice < SLICES; slice++) sum += partial[RESULT_AT(slice, part, row, column)];
    emit(out, part, row, column, sum EPILOGUE_ARGUMENTS);
}

#else

INLINE void deliver(global float *out, Index row, Index column, float sum EPILOGUE_PARAMETERS) {
    if (SLICES > 1) out[RESULT_AT(get_group_id(2), get_group_id(1), row, column)] = sum;
    else emit(out, get_group_id(1), row, column, sum EPILOGUE_ARGUMENTS);
}

// Views need not be aligned, hence vload4.
INLINE float4 fetch(global const float *from, Index offset, int width) {
    if (offset < 0) return 0;
    return width == 4 ? vload4(0, from + offset) : (float4)(from[offset], 0, 0, 0);
}

#if FEW_ROWS
#include "gpu/matvec.cl"
#else
#include "gpu/tiled.cl"
#endif

GPU_KERNEL KERNEL_NAME(INPUT(a), INPUT(b), OUTPUT(out) EPILOGUE_BUFFERS) {
    OPEN_INPUT(a);
    OPEN_INPUT(b);
    OPEN_OUTPUT(out);
    EPILOGUE_OPEN
    local float4 shared[CEIL_DIV(SHARED_FLOATS, 4)];
    Index first = get_group_id(2) * SLICE;
    multiply((local float *)shared, a, b, out, first, MIN(first + SLICE, ALL_DEPTH) EPILOGUE_ARGUMENTS);
}

#endif
