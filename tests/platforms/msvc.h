// Makes clang read the core as MSVC would. syntax.py includes it before each source.
// Microsoft's own headers are not free to fetch, so the C library's are mingw's.

// Those need gcc's macros, so they come first.
#include <assert.h>
#include <basetsd.h>
#include <complex.h>
#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <io.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <wchar.h>
#ifdef __x86_64__
#include <emmintrin.h>
#endif

// MSVC's <complex.h> has these, and NumPy's headers use them.
typedef struct {
  double parts[2];
} _Dcomplex, _Lcomplex;
typedef struct {
  float parts[2];
} _Fcomplex;

// From here on, Python's headers, NumPy's and ours take their branches for MSVC.
#define _MSC_VER 1944
#undef __GNUC__
#undef __clang__
#undef __MINGW32__
#undef __MINGW64__
#undef __SSE2__
#undef __x86_64__
#undef __aarch64__
#undef __forceinline  // mingw's macro hides the keyword

// clang accepts these even under -pedantic, and MSVC has none of them.
#pragma GCC poison __attribute__ __asm__ __typeof__ __extension__ __int128 __restrict__ __thread
#pragma GCC poison __builtin_prefetch __builtin_expect __builtin_unreachable __builtin_cpu_supports
#pragma GCC poison __builtin_add_overflow __builtin_mul_overflow __builtin_clzll __builtin_ctzll __builtin_popcountll
