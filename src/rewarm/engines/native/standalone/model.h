// A compiled neural network. Link with the library beside this file, and keep weights.bin with it.
#ifndef MODEL_H
#define MODEL_H
#ifdef __cplusplus
extern "C" {
#endif

typedef struct Model Model;

// A dense array of floats in row-major order. Images are N x C x H x W.
typedef struct {
    const char *name;  // UTF-8
    int rank;
    long long shape[8];
    long long size;  // the product of the shape
    int open_axis;   // the axis that counts detections, for which `shape` has the most there can be; or -1
} ModelTensor;

// Each returns null past the last one.
const ModelTensor *model_input(int index);
const ModelTensor *model_output(int index);
const char *model_label(int index);

// With 0 threads it takes every core. On failure it returns null and sets *error, unless `error` is null.
Model *model_open(const char *weights_path, int threads, const char **error);

// Each array has its tensor's `size`. Unless `filled` is null, it gets the number of floats in each output.
// One thread at a time may run a Model.
void model_run(Model *model, const float *const *inputs, float *const *outputs, long long *filled);

void model_close(Model *model);

#ifdef __cplusplus
}
#endif
#endif
