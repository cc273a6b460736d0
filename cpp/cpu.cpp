// Which instruction sets this CPU runs. Built without wide instructions, so it loads anywhere.
#include <nanobind/nanobind.h>

NB_MODULE(_cpu, module) {
  module.def("supported_levels", [] {
    nanobind::list levels;
    levels.append("baseline");
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return levels;
    levels.append("avx2");
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512vnni")) {
      levels.append("avx512");
    }
#endif
    return levels;
  });
}
