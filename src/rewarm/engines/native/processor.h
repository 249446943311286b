// What differs between processors: their instruction sets, the floating-point mode, and changing stacks.
// The bits are in the order of `INSTRUCTION_SETS` in targets.py.
enum { AVX2 = 1, AVX512 = 2, AVX512VNNI = 4, AVX512BF16 = 8, AVXVNNI = 16, NEON = 32, DOTPROD = 64 };
#define ALL_OF(word, bits) (((word) & (bits)) == (bits))

#if defined(__x86_64__)
typedef struct { u32 a, b, c, d; } Registers;

static Registers cpuid(u32 leaf, u32 subleaf) {
    Registers found;
    __asm__("cpuid" : "=a"(found.a), "=b"(found.b), "=c"(found.c), "=d"(found.d) : "a"(leaf), "c"(subleaf));
    return found;
}

EXPORT int rewarm_instruction_sets(void) {
    const u32 fma = 1 << 12, movbe = 1 << 22, xsave = 1 << 27, avx = 1 << 28, f16c = 1 << 29;
    if (cpuid(0, 0).a < 7 || !ALL_OF(cpuid(1, 0).c, fma | movbe | xsave | avx | f16c)) return 0;
    u32 saved;  // the registers that the system keeps across a change of thread
    __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    const Registers first = cpuid(7, 0), second = first.a ? cpuid(7, 1) : (Registers){0};
    const u32 bmi1 = 1 << 3, avx2 = 1 << 5, bmi2 = 1 << 8, lzcnt = 1 << 5;
    if (!ALL_OF(saved, 0x06) || !ALL_OF(first.b, bmi1 | avx2 | bmi2) || !(cpuid(0x80000001, 0).c & lzcnt)) return 0;
    const int sets = AVX2 | (second.a & 1 << 4 ? AVXVNNI : 0);
    const u32 f = 1 << 16, dq = 1 << 17, cd = 1 << 28, bw = 1 << 30, vl = 1u << 31;
    if (!ALL_OF(saved, 0xe6) || !ALL_OF(first.b, f | dq | cd | bw | vl)) return sets;
    return sets | AVX512 | (first.c & 1 << 11 ? AVX512VNNI : 0) | (second.a & 1 << 5 ? AVX512BF16 : 0);
}

#define FLUSHING_MODE 0x9fc0  // round to nearest, no traps, denormals are zero
static u64 swap_mode(u64 mode) {
    const u32 old = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(mode);
    return old;
}

static void relax(void) { __builtin_ia32_pause(); }

#define ON_STACK __attribute__((sysv_abi))
ON_STACK __attribute__((naked, noinline)) static void call_on_stack(void *argument, ON_STACK void (*function)(void *), char *top) {
    __asm__("push %rbp\n mov %rsp, %rbp\n mov %rdx, %rsp\n call *%rsi\n mov %rbp, %rsp\n pop %rbp\n ret");
}

#elif defined(__aarch64__)
#if defined(__APPLE__)
#define HAS_DOTPROD 1
#elif defined(_WIN32)
int IsProcessorFeaturePresent(u32 feature);
#define HAS_DOTPROD IsProcessorFeaturePresent(43)
#else
unsigned long getauxval(unsigned long type);
#define HAS_DOTPROD (getauxval(16) & 1 << 20)  // AT_HWCAP and HWCAP_ASIMDDP
#endif

EXPORT int rewarm_instruction_sets(void) { return NEON | (HAS_DOTPROD ? DOTPROD : 0); }

#define FLUSHING_MODE (1 << 24)
static u64 swap_mode(u64 mode) {
    u64 old;
    __asm__ volatile("mrs %0, fpcr\n msr fpcr, %1" : "=&r"(old) : "r"(mode) : "memory");
    return old;
}

static void relax(void) { __asm__ volatile("isb"); }

#define ON_STACK
__attribute__((naked, noinline)) static void call_on_stack(void *argument, void (*function)(void *), char *top) {
    __asm__("stp x29, x30, [sp, #-16]!\n mov x29, sp\n mov sp, x2\n blr x1\n mov sp, x29\n ldp x29, x30, [sp], #16\n ret");
}

#else
// Only Linux runs on the others, and its threads have stacks of 8 MB.
EXPORT int rewarm_instruction_sets(void) { return 0; }
#define FLUSHING_MODE 0
static u64 swap_mode(u64 mode) { return 0; }
static void relax(void) {}
#define ON_STACK
static void call_on_stack(void *argument, void (*function)(void *), char *top) { function(argument); }
#endif
