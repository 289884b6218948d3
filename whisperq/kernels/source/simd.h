// All that differs between instruction sets. The library is compiled once for each, and the flags choose the path.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

// A tile of rows is stored together. The sums of REGISTER_ROWS of them fit the vector registers.
// WIDE_TILES and PLAIN_TILES give the portable path the shapes of AVX-512 and of AMX, to test them on any CPU.
#if defined(__AMX_INT8__) || defined(PLAIN_TILES)
#define AMX 1
constexpr int LANES = 16, TILE_ROWS = 16, REGISTER_ROWS = 8;
#else
#define AMX 0
#if defined(__AVX512BW__) || defined(WIDE_TILES)
constexpr int LANES = 16, TILE_ROWS = 12;
#elif defined(__AVX2__)
constexpr int LANES = 8, TILE_ROWS = 6;
#else
constexpr int LANES = 4, TILE_ROWS = 6;
#endif
constexpr int REGISTER_ROWS = TILE_ROWS;
#endif

// Without VNNI, x86 adds two byte products in 16 bits. They fit only if one of the factors has 7 bits.
#if defined(__AVX2__) && !defined(__AVXVNNI__) && !defined(__AVX512VNNI__)
#define NARROW_SUMS 1
#else
#define NARROW_SUMS 0
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef float Quad __attribute__((vector_size(16)));

template <class Vector = Floats>
INLINE Vector load(const void* from) {
    Vector value;
    std::memcpy(&value, from, sizeof value);
    return value;
}
template <class Vector>
INLINE void store(void* to, Vector value) {
    std::memcpy(to, &value, sizeof value);
}

// Keeps an array out of the registers, which the inner loop needs.
INLINE void keep_in_memory(void* array) { asm volatile("" : : "r"(array) : "memory"); }

INLINE Floats all(float value) { return value - Floats{}; }
INLINE Ints all(int32_t value) { return value - Ints{}; }
INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
INLINE Floats magnitude(Floats values) { return (Floats)((Ints)values & 0x7fffffff); }

// These two give `b` where either is NaN.
template <class Vector>
INLINE Vector larger(Vector a, Vector b) {
    return a > b ? a : b;
}
template <class Vector>
INLINE Vector smaller(Vector a, Vector b) {
    return a < b ? a : b;
}

// a * b + c. The compiler may fuse nothing by itself, or a row's result would depend on the size of its tile.
INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__AVX512BW__)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
    return _mm256_fmadd_ps(a, b, c);
#elif defined(__ARM_FEATURE_DOTPROD)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

// Adding this rounds a float to an integer, which is then in the low bits of the sum.
constexpr float ROUNDER = 12582912.f;
INLINE Floats nearest(Floats values) { return values + ROUNDER - ROUNDER; }
INLINE Ints to_ints(Floats values) { return (Ints)((Words)(values + ROUNDER) - (Words)all(ROUNDER)); }

template <class Join>
INLINE Quad to_quad(Floats values, Join join) {
    Quad parts[LANES / 4];
    std::memcpy(parts, &values, sizeof values);
    UNROLL for (int part = 1; part < LANES / 4; part++) parts[0] = join(parts[0], parts[part]);
    return parts[0];
}
INLINE Quad quad_sums(Floats values) {
    return to_quad(values, [](Quad a, Quad b) { return a + b; });
}
INLINE float total(Floats values) {
    Quad sums = quad_sums(values);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}
INLINE float peak(Floats values) {
    Quad peaks = to_quad(values, [](Quad a, Quad b) { return larger(a, b); });
    return larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3]));
}

// Four vectors of integers from -128 to 255, in order, as bytes
INLINE void store_bytes(void* to, const Ints values[4]) {
#if defined(__AVX512BW__)
    UNROLL for (int part = 0; part < 4; part++)
        store((char*)to + 16 * part, _mm512_cvtepi32_epi8((__m512i)values[part]));
#elif defined(__AVX2__)
    auto pair = [&](int at) {
        return _mm256_and_si256(_mm256_packs_epi32((__m256i)values[at], (__m256i)values[at + 1]),
                                _mm256_set1_epi16(255));
    };
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    store(to, _mm256_permutevar8x32_epi32(_mm256_packus_epi16(pair(0), pair(2)), order));
#else
    for (int at = 0; at < 4 * LANES; at++) ((uint8_t*)to)[at] = uint8_t(values[at / LANES][at % LANES]);
#endif
}

// Unsigned
INLINE Ints load_bytes(const uint8_t* from) {
#if defined(__AVX512BW__)
    return (Ints)_mm512_cvtepu8_epi32(load<__m128i>(from));
#elif defined(__AVX2__)
    return (Ints)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(from)));
#else
    typedef uint8_t Bytes __attribute__((vector_size(LANES)));
    return __builtin_convertvector(load<Bytes>(from), Ints);
#endif
}

// Finite float16 values
INLINE Floats load_halves(const void* from) {
#if defined(__AVX512BW__)
    return _mm512_cvtph_ps(load<__m256i>(from));
#elif defined(__AVX2__)
    return _mm256_cvtph_ps(load<__m128i>(from));
#elif defined(__ARM_FEATURE_DOTPROD)
    return vcvt_f32_f16(load<float16x4_t>(from));
#else
    typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
    Words bits = __builtin_convertvector(load<Halves>(from), Words);
    return (Floats)((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f;
#endif
}

// The nearest bfloat16, in the low half of each lane
INLINE Words to_bfloats(Floats values) {
    const Words bits = (Words)values;
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Two vectors, in order, as bfloat16
INLINE void store_bfloats(void* to, Floats first, Floats second) {
#if defined(__AVX512BF16__)
    store(to, _mm512_cvtne2ps_pbh(second, first));
#else
    typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
    store(to, __builtin_convertvector(to_bfloats(first), Halves));
    store((Halves*)to + 1, __builtin_convertvector(to_bfloats(second), Halves));
#endif
}

// Each lane of `sums` gains the two products of its bfloat16 values.
INLINE Floats pair_dot(Floats sums, Ints a, Ints b) {
#if defined(__AVX512BF16__)
    return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
#else
    sums = multiply_add((Floats)((Words)a & 0xffff0000), (Floats)((Words)b & 0xffff0000), sums);
    return multiply_add((Floats)((Words)a << 16), (Floats)((Words)b << 16), sums);
#endif
}

// Each lane of `sums` gains the four products of its unsigned bytes with its signed bytes.
INLINE Ints dot(Ints sums, Ints unsigned_bytes, Ints signed_bytes) {
#if defined(__AVX512VNNI__)
    return (Ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)unsigned_bytes, (__m512i)signed_bytes);
#elif defined(__AVXVNNI__)
    return (Ints)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)unsigned_bytes, (__m256i)signed_bytes);
#elif defined(__AVX2__)
    // In assembly, since with intrinsics the compiler regroups the sums and runs out of registers
    static constexpr Ints ones = Ints{} + 0x10001;
    Ints pairs;
    asm("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
        : "+v"(sums), "=&v"(pairs)
        : "v"(unsigned_bytes), "v"(signed_bytes), "m"(ones));
    return sums;
#elif defined(__ARM_FEATURE_DOTPROD)
    return vdotq_s32(sums, (int8x16_t)((Words)unsigned_bytes ^ 0x80808080), (int8x16_t)signed_bytes);
#else
    UNROLL for (int shift = 0; shift < 32; shift += 8) sums +=
        (unsigned_bytes >> shift & 255) * ((Ints)((Words)signed_bytes << (24 - shift)) >> 24);
    return sums;
#endif
}

// Arm multiplies only bytes of one kind, so its `dot` takes this much off each unsigned one.
#if defined(__ARM_FEATURE_DOTPROD)
constexpr int DOT_SHIFT = 128;
#else
constexpr int DOT_SHIFT = 0;
#endif

#if NARROW_SUMS
// As `dot` in half the multiplications, with each lane as two 16-bit sums that wrap around
INLINE Ints narrow_dot(Ints sums, Ints unsigned_bytes, Ints signed_bytes) {
    Ints pairs;
    asm("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
        : "+v"(sums), "=v"(pairs)
        : "v"(unsigned_bytes), "v"(signed_bytes));
    return sums;
}
INLINE Ints widen(Ints sums) {
#if defined(__AVX512BW__)
    return (Ints)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16(1));
#else
    return (Ints)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(1));
#endif
}
#endif

// 2 to the power of x, for x up to 127. Six terms reach float32's precision, and three are within 0.2%.
template <int TERMS = 6>
INLINE Floats exp2(Floats x) {
    constexpr float fine[] = {1.32764719e-3f, 9.67554133e-3f, 5.55071327e-2f, 0.240221197f, 0.693146967f, 1.00000007f};
    constexpr float rough[] = {0.238428936f, 0.703448006f, 1.00044314f};
    const float* terms = TERMS == 6 ? fine : rough;
    x = larger(x, all(-100.f));  // far enough from float32's smallest numbers, which are slow
    Floats shifted = x + ROUNDER, fraction = x - (shifted - ROUNDER), value = all(terms[0]);
    UNROLL for (int term = 1; term < TERMS; term++) value = multiply_add(value, fraction, all(terms[term]));
    return (Floats)((Words)value + ((Words)shifted << 23));
}
constexpr float LOG2_E = 1.44269504f;
