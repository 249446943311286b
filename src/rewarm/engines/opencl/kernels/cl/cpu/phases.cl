// The input gradient of a strided convolution is SPREAD_Y x SPREAD_X interleaved plain ones, its phases.
// Each phase has panels of its own; or, if MERGED, all phases' few columns share a panel.
#define PHASES (SPREAD_Y * SPREAD_X)
#define PANEL_COLUMNS (MERGED ? PHASES * COLUMNS : COLUMNS)
#define PHASE_PANELS BLOCKS(PANEL_COLUMNS, 8 * VECTORS)
#define PANELS (MERGED ? PHASE_PANELS : PHASES * PHASE_PANELS)

// The weight that a tap stands for along one axis, or -1 if this phase has none there.
INLINE int weight_of(int tap, int phase, int taps, int step, int dilation, int window) {
    if (!BACKWARD) return tap;
    int reach = phase + step * (taps - 1 - tap);
    return reach % dilation == 0 && reach / dilation < window ? reach / dilation : -1;
}
#define WEIGHT_Y(tap, phase) weight_of(tap, (phase) / SPREAD_X, TAPS_Y, SPREAD_Y * STEP_Y, DILATION_Y, WINDOW_H)
#define WEIGHT_X(tap, phase) weight_of(tap, (phase) % SPREAD_X, TAPS_X, SPREAD_X * STEP_X, DILATION_X, WINDOW_W)
