// Which instruction sets this CPU runs. Built without wide instructions, so it loads anywhere.
#include <nanobind/nanobind.h>

// __builtin_cpu_supports needs a runtime library that clang-cl does not link, hence CPUID.
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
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
#elif defined(__aarch64__) && defined(__linux__)
  // The level is built for Armv8.2, whose other additions a compiler may use too.
  if (has_all(getauxval(AT_HWCAP), HWCAP_ASIMDDP | HWCAP_ASIMDRDM | HWCAP_ATOMICS | HWCAP_CRC32))
    levels.append("dotprod");
#elif defined(__aarch64__) && defined(__APPLE__)
  int present = 0;
  size_t size = sizeof present;
  if (sysctlbyname("hw.optional.arm.FEAT_DotProd", &present, &size, nullptr, 0) == 0 && present)
    levels.append("dotprod");
#endif
}

// AMD's cores have two vector adders beside their two multipliers. Intel's share the ports.
bool has_separate_adders() {
#if defined(__x86_64__)
  unsigned a, b, c, d;
  return __get_cpuid(0, &a, &b, &c, &d) && b == signature_AMD_ebx;
#else
  return false;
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
  module.def("has_separate_adders", &has_separate_adders);
}
