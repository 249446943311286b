// The library behind model.h. The network's own tables, `start` and `finish` take the place of the marker below.
#include "pool.c"
#include "standalone/detections.c"
#include "standalone/model.h"


void *memcpy(void *to, const void *from, size_t size), *fopen(const char *path, const char *mode);
size_t fread(void *to, size_t size, size_t count, void *file);
int fclose(void *file);

// NETWORK

#define COUNT(array) (int)(sizeof(array) / sizeof(*(array)))

// One block holds the weights file, then the scratch, then the candidates for NMS.
struct Model {
    Pool *pool;
    int process, threads;
    char *block, *buffers[COUNT(BUFFER_OFFSETS)];
};

#if defined(_WIN32)
u32 GetActiveProcessorCount(unsigned short group);
static int cores(void) { return GetActiveProcessorCount(0xffff); }
static int getpid(void) { return 0; }
#elif defined(__APPLE__)
long sysconf(int name);
int getpid(void);
static int cores(void) { return sysconf(58); }  // _SC_NPROCESSORS_ONLN
#else
int sched_getaffinity(int process, size_t size, void *mask), getpid(void);
static int cores(void) {
    u64 mask[16] = {0};
    int count = 0;
    sched_getaffinity(0, sizeof(mask), mask);
    for (int bit = 0; bit < 64 * COUNT(mask); bit++) count += mask[bit / 64] >> bit % 64 & 1;
    return count ? count : 1;
}
#endif

// Each table ends in an empty entry.
EXPORT const ModelTensor *model_input(int index) { return index >= 0 && index < COUNT(INPUTS) - 1 ? &INPUTS[index] : 0; }
EXPORT const ModelTensor *model_output(int index) { return index >= 0 && index < COUNT(OUTPUTS) - 1 ? &OUTPUTS[index] : 0; }
EXPORT const char *model_label(int index) { return index >= 0 && index < COUNT(LABELS) ? LABELS[index] : 0; }

static const char *read_weights(const char *path, char *block) {
    void *file = fopen(path, "rb");
    if (!file) return "The weights file cannot be opened. Give the path of weights.bin.";
    int fits = fread(block, 1, WEIGHT_BYTES + 1, file) == WEIGHT_BYTES;
    fclose(file);
    for (int at = 0; at < COUNT(SIGNATURE); at++) fits &= block[at] == SIGNATURE[at];
    return fits ? 0 : "The weights file is cut short, or is not this library's. Use the one that was written with it.";
}

// A forked child has none of its parent's threads, and so gets a pool of its own.
static Pool *pool_of(Model *model) {
    Pool *own = model->pool && model->process == getpid() ? 0 : rewarm_pool_open(model->threads);
    if (own) model->pool = own, model->process = getpid();
    return model->pool;
}

EXPORT void model_close(Model *model) {
    if (model && model->pool && model->process == getpid()) rewarm_pool_close(model->pool);
    free(model);
}

static const char *set_up(Model *model, const char *weights_path, int threads) {
    if (!ALL_OF(rewarm_instruction_sets(), INSTRUCTIONS)) return LACKING;
    if (!model) return "There is not enough memory for the model.";
    model->block = (char *)(((size_t)(model + 1) + 63) & -64);
    model->threads = threads > 0 ? threads : cores();
    for (int at = 0; at < COUNT(BUFFER_OFFSETS); at++) model->buffers[at] = model->block + BUFFER_OFFSETS[at];
    const char *failure = read_weights(weights_path, model->block);
    if (failure || !pool_of(model)) return failure ? failure : "There is not enough memory for the model's threads.";
    rewarm_pool_run(model->pool, PROLOGUE, COUNT(PROLOGUE) - 1, model->buffers, 0);
    return 0;
}

EXPORT Model *model_open(const char *weights_path, int threads, const char **error) {
    Model *model = calloc(1, sizeof(Model) + 128 + CANDIDATES_AT + MAX_CANDIDATES * sizeof(Candidate));
    const char *failure = set_up(model, weights_path, threads);
    if (error) *error = failure;
    if (failure) model_close(model);
    return failure ? 0 : model;
}

EXPORT void model_run(Model *model, const float *const *inputs, float *const *outputs, long long *filled) {
    long long sizes[COUNT(OUTPUTS)];
    for (int at = 0; at < COUNT(OUTPUTS); at++) sizes[at] = OUTPUTS[at].size;
    start(model->block, inputs);
    rewarm_pool_run(pool_of(model), LAUNCHES, COUNT(LAUNCHES) - 1, model->buffers, 0);
    finish(model->block, (Candidate *)(model->block + CANDIDATES_AT), outputs, sizes);
    if (filled) memcpy(filled, sizes, (COUNT(OUTPUTS) - 1) * sizeof(*sizes));
}
