// The three transforms around Winograd's 36 products, each a launch of its own. A work-item takes one channel of one
// tile, and its neighbours the next channels. CHUNK tiles, from `first` on, are in the scratch at a time.
#include "gpu/groups.cl"

#define SIDE 4
#define floatN float
#include "winograd_transforms.cl"

#define TILES_Y CEIL_DIV(OUT_H, SIDE)
#define TILES_X CEIL_DIV(OUT_W, SIDE)

#if OF_WEIGHTS

GPU_KERNEL KERNEL_NAME(INPUT(w), OUTPUT(packed)) {
    OPEN_INPUT(w);
    OPEN_OUTPUT(packed);
    Count flat = get_global_id(0);
    if (flat >= DEPTH * COLUMNS) return;
    w += flat % COLUMNS * W_COLUMN + flat / COLUMNS * W_DEPTH;
    float halfway[WINDOW][6], line[WINDOW], values[6];
    UNROLLED for (int r = 0; r < WINDOW; r++) {
        UNROLLED for (int s = 0; s < WINDOW; s++) line[s] = w[BACKWARD ? TAPS - 1 - r * WINDOW - s : r * WINDOW + s];
        evaluate(halfway[r], line, WINDOW);
    }
    UNROLLED for (int j = 0; j < 6; j++) {
        UNROLLED for (int r = 0; r < WINDOW; r++) line[r] = halfway[r][j];
        evaluate(values, line, WINDOW);
        UNROLLED for (int i = 0; i < 6; i++) packed[(Index)(i * 6 + j) * DEPTH * COLUMNS + flat] = values[i];
    }
}

#elif OF_INPUTS

GPU_KERNEL KERNEL_NAME(INPUT(in), OUTPUT(spread) VARIABLE_PARAMETERS) {
    OPEN_INPUT(in);
    OPEN_OUTPUT(spread);
    Count flat = get_global_id(0), tile = (Count)first + flat / DEPTH, image = tile / (TILES_Y * TILES_X);
    if (flat >= CHUNK * DEPTH) return;
    int top = (int)(tile / TILES_X % TILES_Y) * SIDE + ORIGIN_Y, left = (int)(tile % TILES_X) * SIDE + ORIGIN_X;
    float halfway[6][6], line[6], values[6];
    UNROLLED for (int i = 0; i < 6; i++) {
        UNROLLED for (int j = 0; j < 6; j++) {
            bool real = image < BATCH && WITHIN(top + i, IN_H) && WITHIN(left + j, IN_W);
            line[j] = real ? in[(((Index)image * IN_H + top + i) * IN_W + left + j) * DEPTH + flat % DEPTH] : 0;
        }
        times_b(halfway[i], line);
    }
    UNROLLED for (int j = 0; j < 6; j++) {
        UNROLLED for (int i = 0; i < 6; i++) line[i] = halfway[i][j];
        times_b(values, line);
        UNROLLED for (int i = 0; i < 6; i++) spread[(Index)(i * 6 + j) * CHUNK * DEPTH + flat] = values[i];
    }
}

#else

GPU_KERNEL KERNEL_NAME(INPUT(products), OUTPUT(out) EPILOGUE_BUFFERS VARIABLE_PARAMETERS) {
    OPEN_INPUT(products);
    OPEN_OUTPUT(out);
    EPILOGUE_OPEN
    Count flat = get_global_id(0), tile = (Count)first + flat / COLUMNS, image = tile / (TILES_Y * TILES_X);
    if (flat >= CHUNK * COLUMNS || image >= BATCH) return;
    int top = tile / TILES_X % TILES_Y * SIDE, left = tile % TILES_X * SIDE, column = flat % COLUMNS;
    float halfway[6][SIDE], line[6], values[SIDE];
    UNROLLED for (int i = 0; i < 6; i++) {
        UNROLLED for (int j = 0; j < 6; j++) line[j] = products[(Index)(i * 6 + j) * CHUNK * COLUMNS + flat];
        combine(halfway[i], SIDE, line, 1);
    }
    UNROLLED for (int j = 0; j < SIDE; j++) {
        UNROLLED for (int i = 0; i < 6; i++) line[i] = halfway[i][j];
        combine(values, SIDE, line, 1);
        UNROLLED for (int i = 0; i < SIDE; i++) {
            Index row = ((Index)image * OUT_H + top + i) * OUT_W + left + j;
            if (top + i < OUT_H && left + j < OUT_W)
                out[row * OUT_PITCH + column] = epilogue1(values[i], row, column EPILOGUE_ARGUMENTS);
        }
    }
}

#endif
