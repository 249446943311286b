// The input gradient of a strided convolution is SPREAD_Y x SPREAD_X interleaved plain ones, its phases.
#define PHASES (SPREAD_Y * SPREAD_X)

// The weight that a tap stands for along one axis, or -1 if this phase has none there.
INLINE int weight_of(int tap, int phase, int taps, int step, int dilation, int window) {
    int reach = phase + step * (taps - 1 - tap);
    return reach % dilation == 0 && reach / dilation < window ? reach / dilation : -1;
}
#define WEIGHT_Y(tap, phase) \
    (BACKWARD ? weight_of(tap, (phase) / SPREAD_X, TAPS_Y, SPREAD_Y * STEP_Y, DILATION_Y, WINDOW_H) : (int)(tap))
#define WEIGHT_X(tap, phase) \
    (BACKWARD ? weight_of(tap, (phase) % SPREAD_X, TAPS_X, SPREAD_X * STEP_X, DILATION_X, WINDOW_W) : (int)(tap))
