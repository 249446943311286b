// Runs the model once, and prints the start of each output.
//
//     cc example.c -L. -lmodel -Wl,-rpath,. -o example
//     ./example [weights.bin [INPUT...]]
//
// An INPUT is a file of raw 32-bit floats, as NumPy's `tofile` writes it. Inputs without a file are zeros.
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

#define MAX_TENSORS 256
#define SHOWN 14

static float *array_for(const ModelTensor *tensor, const char *path) {
    float *array = calloc(tensor->size + 1, sizeof(float));
    FILE *file = path ? fopen(path, "rb") : NULL;
    if (!array || (path && (!file || (long long)fread(array, sizeof(float), tensor->size + 1, file) != tensor->size))) {
        fprintf(stderr, "%s needs %lld floats, which %s does not hold.\n", tensor->name, tensor->size, path ? path : "memory");
        exit(1);
    }
    if (file) fclose(file);
    return array;
}

int main(int count, char **arguments) {
    const char *error;
    Model *model = model_open(count > 1 ? arguments[1] : "weights.bin", 0, &error);
    if (!model) {
        fprintf(stderr, "%s\n", error);
        return 1;
    }
    const float *inputs[MAX_TENSORS];
    float *outputs[MAX_TENSORS];
    long long filled[MAX_TENSORS];
    for (int i = 0; model_input(i); i++) inputs[i] = array_for(model_input(i), i + 2 < count ? arguments[i + 2] : NULL);
    for (int i = 0; model_output(i); i++) outputs[i] = array_for(model_output(i), NULL);

    model_run(model, inputs, outputs, filled);

    for (int i = 0; model_output(i); i++) {
        printf("%s (%lld floats):", model_output(i)->name, filled[i]);
        for (int at = 0; at < filled[i] && at < SHOWN; at++) printf(" %.7g", outputs[i][at]);
        printf("\n");
        free(outputs[i]);
    }
    for (int i = 0; model_input(i); i++) free((void *)inputs[i]);
    model_close(model);
    return 0;
}
