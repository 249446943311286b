// Transforms the `count` tiles from `first` on into [tile block][channel block][position][TILES][BLOCK].
// The image is the input or, with GRADIENT, the result's gradient.
#include "cpu/vectors.cl"
#define TILE_SPACE global
#include "cpu/winograd.cl"
#include "cpu/winograd_places.cl"
#include "cpu/winograd_tiles.cl"

#define CHANNELS (GRADIENT ? COLUMNS : DEPTH)
#define STEP ODD_LINES(TILES * BLOCK)

CPU_KERNEL KERNEL_NAME(INPUT(in), OUTPUT(staged) VARIABLE_PARAMETERS) {
    OPEN_INPUT(in);
    OPEN_OUTPUT(staged);
    long block = get_global_id(0), tiles = get_global_id(1);
    staged += (tiles * CEIL_DIV(CHANNELS, BLOCK) + block) * 36 * STEP;
    ROLLED for (int t = 0; t < TILES; t++) {
        int3 place = place_of(first + MIN(tiles * TILES + t, count - 1));
        ROLLED for (int v = 0; v < BLOCK / LANES; v++) {
            global const float *from = in + START(block * (BLOCK / LANES) + v, LANES, CHANNELS);
            if (GRADIENT) transform_gradient(staged + t * BLOCK + LANES * v, STEP, from, place);
            else transform_input(staged + t * BLOCK + LANES * v, STEP, from, place);
        }
    }
}
