// PTX's arithmetic, where C has no operator for it. A register holds bits.
#pragma once
#include "machine.h"

#define INLINE static inline __attribute__((unused))
#define F32(bits) ((union { u32 u; float f; }){.u = (bits)}).f
#define F64(bits) ((union { u64 u; double f; }){.u = (bits)}).f
#define B32(value) ((union { float f; u32 u; }){.f = (value)}).u
#define B64(value) ((union { double f; u64 u; }){.f = (value)}).u
#define MATH(name, a, ...) \
  _Generic((a), float: __builtin_##name##f, default: __builtin_##name)(a, ##__VA_ARGS__)
#define IS_NAN(a) ((a) != (a))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(a, low, high) ((a) < (low) ? (low) : (a) > (high) ? (high) : (a))
#define FMIN(a, b) (IS_NAN(a) || (b) < (a) || ((a) == (b) && __builtin_signbit(b)) ? (b) : (a))
#define FMAX(a, b) (IS_NAN(a) || (b) > (a) || ((a) == (b) && __builtin_signbit(a)) ? (b) : (a))
#define NOT_A_NUMBER F32(0x7fffffff)

enum Rounding { RN, RZ, RM, RP, RNA };

// Between a double and a format with so many bits of exponent and of mantissa.
u32 narrow(double value, int exponent, int mantissa, enum Rounding rounding, bool finite);
double widen(u32 bits, int exponent, int mantissa);
// In float64: a * b + c for '+', a * b for '*', a / b for '/', and else the root of a.
double directed(char operation, double a, double b, double c, enum Rounding rounding);
// The same for narrower operands, so that `narrow` then rounds it as if only once.
double unrounded(char operation, double a, double b, double c, enum Rounding rounding);
u32 permute(u32 a, u32 b, u32 selector);
u64 extract(u64 a, u32 start, u32 length, u32 width, bool is_signed);
u64 insert(u64 a, u64 b, u32 start, u32 length, u32 width);
u64 reverse(u64 a, u32 width);
u32 dot(u32 a, u32 b, bool a_signed, bool b_signed);

INLINE double flush(double a, double least) {
  return __builtin_fabs(a) < least ? __builtin_copysign(0, a) : a;
}
INLINE float flush32(float a) { return B32(a) & 0x7f800000 ? a : F32(B32(a) & 0x80000000); }
INLINE double saturate(double a) { return a > 0 ? MIN(a, 1) : 0; }
INLINE double relu(double a) { return a <= 0 ? 0 : a; }
INLINE u32 leading_zeros(u64 a, u32 width) { return a ? __builtin_clzll(a) - (64 - width) : width; }
INLINE u32 lookup3(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; row++)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}
INLINE u64 carried(Thread *t, u128 sum, u32 width) {
  t->carry = sum >> width & 1;
  return sum;
}
