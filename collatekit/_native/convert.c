// Converting elements to another dtype, and checking first that they fit it. Nothing here touches Python.

#include "core.h"

#include <float.h>
#include <math.h>

#ifdef AVX2
#include <cpuid.h>
#include <immintrin.h>

bool has_avx2;
#endif

void detect_processor(void) {
#ifdef AVX2
  unsigned a, b, features, d;
  has_avx2 = __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &features, &d) && features & bit_F16C;
#endif
}

bool can_convert(Dtype source, Dtype target) {
  return source == target || (source <= DTYPE_BFLOAT16 && target <= DTYPE_BFLOAT16);
}

// Among the types that C has

typedef void Convert(char *restrict target, const char *restrict source, int64_t count);

// clang-format off
#define FOR_EACH_SOURCE(X, To, Via) \
  X(DTYPE_BOOL, uint8_t, To, Via) X(DTYPE_FLOAT32, float, To, Via) X(DTYPE_FLOAT64, double, To, Via) \
  X(DTYPE_INT8, int8_t, To, Via) X(DTYPE_INT16, int16_t, To, Via) \
  X(DTYPE_INT32, int32_t, To, Via) X(DTYPE_INT64, int64_t, To, Via) \
  X(DTYPE_UINT8, uint8_t, To, Via) X(DTYPE_UINT16, uint16_t, To, Via) \
  X(DTYPE_UINT32, uint32_t, To, Via) X(DTYPE_UINT64, uint64_t, To, Via)
// clang-format on

#define DEFINE_CONVERT(SOURCE, Source, Target, Through)                                                 \
  static void SOURCE##_to_##Target(char *restrict target, const char *restrict source, int64_t count) { \
    for (int64_t at = 0; at < count; at++) {                                                            \
      Source value;                                                                                     \
      memcpy(&value, source + at * sizeof value, sizeof value);                                         \
      if (SOURCE == DTYPE_BOOL) value = value != 0;                                                     \
      ((Target *)target)[at] = (Target)(Through)value;                                                  \
    }                                                                                                   \
  }
#define NAME_CONVERT(SOURCE, Source, Target, Through) [SOURCE] = SOURCE##_to_##Target,
#define CONVERT_TO(Target, Through)                \
  FOR_EACH_SOURCE(DEFINE_CONVERT, Target, Through) \
  static Convert *const to_##Target[] = {FOR_EACH_SOURCE(NAME_CONVERT, Target, Through)};

// The values are known to fit, so an integer target needs only its size. A negative float needs the step through int64.
CONVERT_TO(uint8_t, int64_t)
CONVERT_TO(uint16_t, int64_t)
CONVERT_TO(uint32_t, int64_t)
CONVERT_TO(uint64_t, int64_t)
CONVERT_TO(float, float)
CONVERT_TO(double, double)

static Convert *const *const CONVERSIONS[] = {
    [DTYPE_BOOL] = to_uint8_t,    [DTYPE_INT8] = to_uint8_t,    [DTYPE_UINT8] = to_uint8_t,
    [DTYPE_INT16] = to_uint16_t,  [DTYPE_UINT16] = to_uint16_t, [DTYPE_INT32] = to_uint32_t,
    [DTYPE_UINT32] = to_uint32_t, [DTYPE_INT64] = to_uint64_t,  [DTYPE_UINT64] = to_uint64_t,
    [DTYPE_FLOAT32] = to_float,   [DTYPE_FLOAT64] = to_double,
};

// Between float32 and the two floats of 16 bits, here called halves. All round to the nearest, and ties to even.

static bool is_half(Dtype dtype) { return dtype == DTYPE_FLOAT16 || dtype == DTYPE_BFLOAT16; }

static inline uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float float_of(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

enum { MAGNITUDE = 0x7FFFFFFF, INFINITY_BITS = 0x7F800000, REBIAS = (127 - 15) << 23 };  // in the bits of a float32

// Drop the lowest `count` bits. A carry out of the fraction rightly raises the exponent.
static inline uint32_t round_off(uint32_t bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static inline uint16_t float16_of(uint32_t bits) {
  uint32_t sign = bits >> 16 & 0x8000, magnitude = bits & MAGNITUDE;
  if (magnitude > INFINITY_BITS) return sign | 0x7E00;
  if (magnitude >= bits_of(0x1p16f)) return sign | 0x7C00;
  if (magnitude >= bits_of(0x1p-14f)) return sign | round_off(magnitude - REBIAS, 13);
  // A subnormal counts in steps of 2^-24. So do the floats just above 0.5, so this sum does the rounding.
  return sign | (bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f));
}

static inline float from_float16(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7FFF;
  if (magnitude >= 0x7C00) return float_of(sign | INFINITY_BITS | magnitude << 13);
  if (magnitude >= 0x0400) return float_of(sign | ((magnitude << 13) + REBIAS));
  return float_of(sign | bits_of(magnitude * 0x1p-24f));
}

static inline uint16_t bfloat16_of(uint32_t bits) {
  return (bits & MAGNITUDE) > INFINITY_BITS ? 0x7FC0 : round_off(bits, 16);
}

#ifdef AVX2
AVX2 static inline __m256i bfloat16_by_avx2(__m256 values) {
  __m256i bits = _mm256_castps_si256(values), odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7FFF)), odd);
  __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
  return _mm256_srli_epi32(_mm256_or_si256(rounded, is_nan), 16);
}

// This and the next return how many elements they converted, and leave the rest to plain C.
AVX2 static int64_t narrow_by_avx2(Dtype dtype, uint16_t *target, const char *floats, int64_t count) {
  count -= count % 16;
  for (int64_t at = 0; at < count; at += 16) {
    const char *next = floats + at * sizeof(float);
    PREFETCH((uintptr_t)next + CHUNK * sizeof(float), 1);  // the check has fetched this chunk, so memory would be idle
    __m256 first = _mm256_loadu_ps((const void *)next), second = _mm256_loadu_ps((const void *)(next + sizeof first));
    if (dtype == DTYPE_FLOAT16) {
      _mm_storeu_si128((void *)(target + at), _mm256_cvtps_ph(first, _MM_FROUND_TO_NEAREST_INT));
      _mm_storeu_si128((void *)(target + at + 8), _mm256_cvtps_ph(second, _MM_FROUND_TO_NEAREST_INT));
    } else {
      __m256i interleaved = _mm256_packus_epi32(bfloat16_by_avx2(first), bfloat16_by_avx2(second));
      _mm256_storeu_si256((void *)(target + at), _mm256_permute4x64_epi64(interleaved, _MM_SHUFFLE(3, 1, 2, 0)));
    }
  }
  return count;
}

AVX2 static int64_t widen_by_avx2(float *target, const char *halves, int64_t count) {
  count -= count % 8;
  for (int64_t at = 0; at < count; at += 8)
    _mm256_storeu_ps(target + at, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(halves + at * sizeof(uint16_t)))));
  return count;
}
#endif

static void narrow(Dtype dtype, uint16_t *target, const char *floats, int64_t count) {
  int64_t at = 0;
#ifdef AVX2
  if (has_avx2) at = narrow_by_avx2(dtype, target, floats, count);
#endif
  for (; at < count; at++) {
    uint32_t bits;
    memcpy(&bits, floats + at * sizeof bits, sizeof bits);
    target[at] = dtype == DTYPE_FLOAT16 ? float16_of(bits) : bfloat16_of(bits);
  }
}

static void widen(Dtype dtype, float *restrict target, const char *restrict halves, int64_t count) {
  int64_t at = 0;
#ifdef AVX2
  if (has_avx2 && dtype == DTYPE_FLOAT16) at = widen_by_avx2(target, halves, count);
#endif
  for (; at < count; at++) {
    uint16_t half;
    memcpy(&half, halves + at * sizeof half, sizeof half);
    target[at] = dtype == DTYPE_FLOAT16 ? from_float16(half) : float_of((uint32_t)half << 16);
  }
}

// Round toward zero, and set the last bit if anything was lost. Narrowing that float32 to a half then gives what one
// rounding of the float64 would.
static void round_to_odd(float *restrict target, const char *restrict doubles, int64_t count) {
  for (int64_t at = 0; at < count; at++) {
    double value;
    memcpy(&value, doubles + at * sizeof value, sizeof value);
    float nearest = (float)value;
    target[at] = float_of((bits_of(nearest) - (fabs(nearest) > fabs(value))) | (nearest != value));
  }
}

// NumPy rounds a float64 to float16 once. Elsewhere it depends on the library, its version and the processor whether
// there is a rounding to float32 first, so this declines the rare values for which that matters.
static bool narrow_doubles(const Conversion *conversion, uint16_t *target, const char *doubles, int64_t count) {
  float floats[CHUNK];
  uint16_t rounded_twice[CHUNK];
  if (count < 1) return true;
  round_to_odd(floats, doubles, count);
  narrow(conversion->target, target, (char *)floats, count);
  if (conversion->rounds_once) return true;
  to_float[DTYPE_FLOAT64]((char *)floats, doubles, count);
  narrow(conversion->target, rounded_twice, (char *)floats, count);
  for (int64_t at = 0; at < count; at++)
    if (target[at] != rounded_twice[at] && !isnan(floats[at])) return false;
  return true;
}

// The checks. Where the compiler can vectorize a loop, it has no early exit.

// An integer that rounds to a bound as a double counts as outside, which only leaves it to Python.
#define INTEGERS_WITHIN(Integer)                                       \
  {                                                                    \
    Integer least, most, value;                                        \
    memcpy(&least, source, sizeof least);                              \
    most = least;                                                      \
    for (int64_t at = 0; at < count; at++) {                           \
      memcpy(&value, source + at * sizeof value, sizeof value);        \
      least = value < least ? value : least;                           \
      most = value > most ? value : most;                              \
    }                                                                  \
    return (double)least > bounds->low && (double)most < bounds->high; \
  }

#define DEFINE_FLOATS_WITHIN(Real, LARGEST, magnitude_of)                                                       \
  static inline bool Real##s_below(const char *source, int64_t count, double bound) {                           \
    Real high = bound > LARGEST ? INFINITY : (Real)bound, value;                                                \
    int outside = 0;                                                                                            \
    for (int64_t at = 0; at < count; at++) {                                                                    \
      memcpy(&value, source + at * sizeof value, sizeof value);                                                 \
      outside |= (magnitude_of(value) >= high) & (magnitude_of(value) <= LARGEST);                              \
    }                                                                                                           \
    return !outside;                                                                                            \
  }                                                                                                             \
  static bool Real##s_whole(const char *source, int64_t count, const Bounds *bounds) {                          \
    double low = Py_MAX(bounds->low, -0x1p63), high = Py_MIN(bounds->high, 0x1p63); /* they go through int64 */ \
    for (int64_t at = 0; at < count; at++) {                                                                    \
      Real value;                                                                                               \
      memcpy(&value, source + at * sizeof value, sizeof value);                                                 \
      if (!(value > low && value < high) || (Real)(int64_t)value != value) return false;                        \
    }                                                                                                           \
    return true;                                                                                                \
  }
DEFINE_FLOATS_WITHIN(float, FLT_MAX, fabsf)
DEFINE_FLOATS_WITHIN(double, DBL_MAX, fabs)

static inline bool floats_or_doubles_below(Dtype dtype, const char *source, int64_t count, double bound) {
  return dtype == DTYPE_FLOAT32 ? floats_below(source, count, bound) : doubles_below(source, count, bound);
}

#ifdef AVX2
AVX2 static bool below_by_avx2(Dtype dtype, const char *source, int64_t count, double bound) {
  return floats_or_doubles_below(dtype, source, count, bound);
}
#endif

static bool reals_within(Dtype dtype, const char *source, int64_t count, const Bounds *bounds) {
  if (!bounds->digits)
    return dtype == DTYPE_FLOAT32 ? floats_whole(source, count, bounds) : doubles_whole(source, count, bounds);
#ifdef AVX2
  if (has_avx2) return below_by_avx2(dtype, source, count, bounds->high);
#endif
  return floats_or_doubles_below(dtype, source, count, bounds->high);
}

// Whether these elements, from one to CHUNK of them, lie within the bounds.
bool chunk_within(Dtype dtype, const char *source, int64_t count, const Bounds *bounds) {
  float floats[CHUNK];
  switch (dtype) {
    case DTYPE_BOOL:
    case DTYPE_UINT8: INTEGERS_WITHIN(uint8_t);
    case DTYPE_UINT16: INTEGERS_WITHIN(uint16_t);
    case DTYPE_UINT32: INTEGERS_WITHIN(uint32_t);
    case DTYPE_UINT64: INTEGERS_WITHIN(uint64_t);
    case DTYPE_INT8: INTEGERS_WITHIN(int8_t);
    case DTYPE_INT16: INTEGERS_WITHIN(int16_t);
    case DTYPE_INT32: INTEGERS_WITHIN(int32_t);
    case DTYPE_INT64: INTEGERS_WITHIN(int64_t);
    case DTYPE_FLOAT32:
    case DTYPE_FLOAT64: return reals_within(dtype, source, count, bounds);
    case DTYPE_FLOAT16:
    case DTYPE_BFLOAT16:
      widen(dtype, floats, source, count);
      return reals_within(DTYPE_FLOAT32, (char *)floats, count, bounds);
    default: return false;
  }
}

// Check and convert from one to CHUNK elements. False to decline. Halves go through float32, which holds them exactly.
bool convert_chunk(const Conversion *conversion, char *target, const char *source, int64_t count) {
  float floats[CHUNK];
  Dtype from = conversion->source, to = conversion->target;
  if (is_half(from)) {
    widen(from, floats, source, count);
    source = (char *)floats;
    from = DTYPE_FLOAT32;
  }
  if (conversion->bounds && !chunk_within(from, source, count, conversion->bounds)) return false;
  if (!is_half(to)) {
    CONVERSIONS[to][from](target, source, count);
    return true;
  }
  if (from == DTYPE_FLOAT64) return narrow_doubles(conversion, (uint16_t *)target, source, count);
  if (from != DTYPE_FLOAT32) {
    to_float[from]((char *)floats, source, count);
    source = (char *)floats;
  }
  narrow(to, (uint16_t *)target, source, count);
  return true;
}
