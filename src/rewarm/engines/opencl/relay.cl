// Runs a chain of launches as one. Each work-item is a worker on a thread of its own. For each step it takes
// its own share of the step's items, helps with the others' shares, and waits until all are done.
//
// A worker only ever waits for items that another is busy with, so no order of threads can deadlock, and
// any worker but the last may give up: one does so when the cores turn out to be shared with other work.

enum { STEPS, PITCH, COUNTERS, HEADER };  // the words at the head of a chain
enum { BODY, ITEMS, GRAIN, SIZE_0, SIZE_1, SIZE_2, ARGUMENTS, STEP_WORDS };

#define PATIENCE 60000  // pauses, of some 30 ns each
#define TAKE(counter, count) __atomic_fetch_add(counter, count, __ATOMIC_ACQ_REL)
#define PEEK(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)
#define ARRAY(at) buffers[words[2 * (at)]], words[2 * (at) + 1]

static __attribute__((noinline)) void run_items(
    global const long *step, global const long *words, global float **buffers, long first, long end
) {
    const uint size_0 = step[SIZE_0], size_1 = step[SIZE_1], size_2 = step[SIZE_2];
    uint id_0 = (uint)first % size_0, id_1 = (uint)first / size_0 % size_1, id_2 = (uint)first / size_0 / size_1;
#define POSITION id_0, id_1, id_2, size_0, size_1, size_2
    _Pragma("clang loop unroll(disable)")
    for (long item = first; item < end; item++) {
        switch (step[BODY]) {
            CALLS
        }
        if (++id_0 == size_0) {
            id_0 = 0;
            if (++id_1 == size_1) id_1 = 0, id_2++;
        }
    }
}

// The counters are rows of PITCH words: the clock at the end of each step, the items done, and the items
// taken from each worker's share. The column after the last step has the clock at the start, the number of
// workers that have left, and the number that have come.
static __attribute__((noinline)) void work(global long *chain, long me, long workers, global float **buffers) {
    const long steps = chain[STEPS], pitch = chain[PITCH];
    global long *clock = chain + chain[COUNTERS], *done = clock + pitch, *taken = done + pitch;
    if (TAKE(taken + steps, 1) == 0) clock[steps] = __builtin_readcyclecounter();
    for (long at = 0; at < steps; at++) {
        global const long *step = chain + HEADER + at * STEP_WORDS;
        const long items = step[ITEMS], grain = step[GRAIN];
        const long share = items <= grain ? items : (items + workers - 1) / workers;
        long mine = 0;
        for (long turn = 0, owner = me; turn < workers; turn++, owner = owner + 1 < workers ? owner + 1 : 0) {
            global long *counter = taken + owner * pitch + at;
            const long end = (owner + 1) * share < items ? (owner + 1) * share : items;
            while (owner * share + PEEK(counter) < end) {
                const long first = owner * share + TAKE(counter, grain), last = first + grain < end ? first + grain : end;
                if (first >= last) break;
                run_items(step, chain + step[ARGUMENTS], buffers, first, last);
                mine += last - first;
            }
        }
        if (mine && TAKE(done + at, mine) + mine == items) clock[at] = __builtin_readcyclecounter();
        long patience = PATIENCE;
        while (PEEK(done + at) < items && --patience) __builtin_ia32_pause();
        if (!patience) break;
    }
    if (TAKE(done + steps, 1) + 1 == workers) {
        for (long at = 0; at < (workers + 1) * pitch; at++) done[at] = 0;
    }
}

kernel void relay(global long *chains, long start, BUFFER_PARAMETERS) {
    global float *buffers[] = {BUFFER_NAMES};
    work(chains + start, get_global_id(0), get_global_size(0), buffers);
}
