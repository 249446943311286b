// CHAINS independent runs of multiply-adds in registers: enough of them to hide each one's latency.
kernel void KERNEL_NAME(global float *result, long offset, long rounds) {
    VECTOR chain[CHAINS];
    const VECTOR keep = (VECTOR)(1.0f - 1e-9f * rounds), gain = (VECTOR)(1e-6f * (get_global_id(0) + 1));
#pragma unroll
    for (int at = 0; at < CHAINS; at++) chain[at] = (VECTOR)(at);
    for (int done = 0; done < (int)rounds; done++) {
#pragma unroll
        for (int at = 0; at < CHAINS; at++) chain[at] = chain[at] * keep + gain;
    }
#pragma unroll
    for (int at = 1; at < CHAINS; at++) chain[0] += chain[at];
    ((global VECTOR *)result)[get_global_id(0)] = chain[0];
}
