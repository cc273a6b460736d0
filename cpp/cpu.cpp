// Which instruction sets this CPU runs. Built without wide instructions, so it loads anywhere.
#include <nanobind/nanobind.h>

// __builtin_cpu_supports needs a runtime library that clang-cl does not link, hence CPUID.
#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace {

[[maybe_unused]] bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

void append_wide_levels([[maybe_unused]] nanobind::list& levels) {
#if defined(__x86_64__)
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return;
  // The operating system must also save the wide registers when it switches threads.
  constexpr unsigned avx_registers = 0x06, avx512_registers = 0xE6;
  unsigned saved;
  asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");

  if (!has_all(saved, avx_registers) || !has_all(b, bit_AVX2)) return;
  levels.append("avx2");
  if (has_all(saved, avx512_registers) && has_all(c, bit_AVX512VNNI) &&
      has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL)) {
    levels.append("avx512");
  }
#endif
}

}  // namespace

NB_MODULE(_cpu, module) {
  module.def("supported_levels", [] {
    nanobind::list levels;
    levels.append("baseline");
    append_wide_levels(levels);
    return levels;
  });
}
