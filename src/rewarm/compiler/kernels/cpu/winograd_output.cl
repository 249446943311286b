// Takes a tile's 36 sums, VECTORS apart, back to SIDE x SIDE results, and finishes and stores those in the image.
#include "cpu/store.cl"

INLINE void transform_output(global float *out, const floatN *sums, int3 place, int column EPILOGUE_PARAMETERS) {
    floatN columns[SIDE][6], line[POOL][SIDE];
    ROLLED for (int j = 0; j < 6; j++) {
        combine(line[0], SIDE, sums + j * VECTORS, 6 * VECTORS);
        UNROLLED for (int i = 0; i < SIDE; i++) columns[i][j] = line[0][i];
    }
    ROLLED for (int i = SHIFT_Y && place.y < 0; i < (OUT_H % SIDE ? MIN(SIDE, OUT_H - place.y) : SIDE); i += POOL) {
        long y = (long)place.z * OUT_H + place.y + i, row = y * OUT_W + place.x;
        UNROLLED for (int k = 0; k < POOL; k++) combine(line[k], SIDE, columns[i + k], 1);
        UNROLLED for (int j = 0; j < SIDE; j += POOL) {
            if ((j < SHIFT_X || j > (OUT_W + SHIFT_X - 1) % SIDE) && !WITHIN(place.x + j, OUT_W)) continue;
            floatN value = finish(line[0][j], row + j, column EPILOGUE_ARGUMENTS);
            UNROLLED for (int k = 1; k < POOL * POOL; k++) {
                long corner = row + k / 2 * OUT_W + j + k % 2;
                value = larger(value, finish(line[k / 2][j + k % 2], corner, column EPILOGUE_ARGUMENTS));
            }
            put(out, POOL > 1 ? (y >> 1) * (OUT_W / 2) + (place.x >> 1) + j / 2 : row + j, column, value);
        }
    }
}
