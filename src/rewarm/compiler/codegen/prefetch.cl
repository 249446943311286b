static inline __attribute__((always_inline)) void LOCAL(prefetch)(size_t address) {
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
    __builtin_prefetch((const void *)address, 0, 2);
#endif
}
