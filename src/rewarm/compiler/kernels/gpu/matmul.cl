// c = a @ b, with any strides. A part is one matrix of the batch.
#include "gpu/groups.cl"

INLINE Index offset_a(Index part, Index row, Index depth) {
    return part * A_BATCH + row * A_ROW + depth * A_DEPTH;
}

INLINE Index offset_b(Index part, Index depth, Index column) {
    return part * B_BATCH + depth * B_DEPTH + column * B_COLUMN;
}

INLINE void emit(global float *c, Index part, Index row, Index column, float value EPILOGUE_PARAMETERS) {
    row += part * M;
    c[row * OUT_PITCH + column] = epilogue1(value, row, column EPILOGUE_ARGUMENTS);
}

#include "gpu/product.cl"
