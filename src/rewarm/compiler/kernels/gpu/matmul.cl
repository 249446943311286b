// c = a @ b, with any strides. A part is one matrix of the batch.
#include "gpu/groups.cl"

#define A_BY_DEPTH (A_DEPTH <= A_ROW)
#define B_BY_DEPTH (B_DEPTH < B_COLUMN)

INLINE float element_a(global const float *a, Index part, Index row, Index depth) {
    return a[part * A_BATCH + row * A_ROW + depth * A_DEPTH];
}

INLINE float element_b(global const float *b, Index part, Index depth, Index column) {
    return b[part * B_BATCH + depth * B_DEPTH + column * B_COLUMN];
}

INLINE void emit(global float *c, Index part, Index row, Index column, float value EPILOGUE_PARAMETERS) {
    row += part * M;
    c[row * OUT_PITCH + column] = epilogue1(value, row, column EPILOGUE_ARGUMENTS);
}

#include "gpu/tiled.cl"

GPU_KERNEL KERNEL_NAME(INPUT(a), INPUT(b), OUTPUT(c) EPILOGUE_BUFFERS) {
    OPEN_INPUT(a);
    OPEN_INPUT(b);
    OPEN_OUTPUT(c);
    EPILOGUE_OPEN
    LOCAL_TILES;
    multiply(tile_a, tile_b, a, b, c, get_group_id(1), 0, DEPTH EPILOGUE_ARGUMENTS);
}
