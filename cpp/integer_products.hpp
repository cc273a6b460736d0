// Exact products of small integers, added to 32-bit sums.
//
// Some CPUs multiply the four bytes of a word in one instruction. The others multiply two 16-bit
// halves, so their bytes must be widened first. (AVX2's own byte product saturates at 16 bits.)
#pragma once

#include "simd.hpp"

#if defined(__ARM_NEON)
#include <arm_neon.h>
#endif

namespace hingemix {

// Unsigned, because partial sums may wrap.
using Word = std::uint32_t;
using Words = Vec<Word>;
inline constexpr int kWordLanes = kLanes<Word>;

#if defined(__AVX512VNNI__) || defined(__ARM_FEATURE_DOTPROD)
inline constexpr bool kHasByteProduct = true;
#else
inline constexpr bool kHasByteProduct = false;
#endif

// VNNI takes its second operand as signed, so a byte x goes there as x - 128.
#if defined(__AVX512VNNI__)
inline constexpr Word kByteShift = 128;
#else
inline constexpr Word kByteShift = 0;
#endif

HINGEMIX_INLINE Words shifted(Words bytes) { return bytes ^ kByteShift * 0x01010101; }

// Each sum gains the products of its word's two halves, which hold values of up to 255.
HINGEMIX_INLINE Words add_pair_products(Words sums, Words a, Words b) {
#if defined(__AVX512BW__)
  return sums + (Words)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
  return sums + (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__)
  return sums + (Words)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(__ARM_NEON)
  return (Words)vpadalq_u16((uint32x4_t)sums, vmulq_u16((uint16x8_t)a, (uint16x8_t)b));
#else
  return sums + (a & 0xFFFF) * (b & 0xFFFF) + (a >> 16) * (b >> 16);
#endif
}

// Each sum gains the products of its word's four bytes.
HINGEMIX_INLINE Words add_byte_products(Words sums, Words bytes, Words shifted_bytes) {
#if defined(__AVX512VNNI__)
  // GCC 12 copies the sums on every use of the intrinsic.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(bytes), "v"(shifted_bytes));
  return sums;
#elif defined(__ARM_FEATURE_DOTPROD)
  return (Words)vdotq_u32((uint32x4_t)sums, (uint8x16_t)bytes, (uint8x16_t)shifted_bytes);
#else
  constexpr Word even = 0x00FF00FF;
  sums = add_pair_products(sums, bytes & even, shifted_bytes & even);
  return add_pair_products(sums, bytes >> 8 & even, shifted_bytes >> 8 & even);
#endif
}

}  // namespace hingemix
