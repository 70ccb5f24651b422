#include "arithmetic.h"

#include <fenv.h>
#include <math.h>

static double power_of_two(int exponent) { return F64((u64)(exponent + 1023) << 52); }

u32 narrow(double value, int exponent, int mantissa, enum Rounding rounding, bool finite) {
  if (isnan(value)) return (1u << (exponent + mantissa)) - 1;
  bool negative = signbit(value);
  bool down = rounding == RZ || rounding == (negative ? RP : RM);
  u32 sign = (u32)negative << (exponent + mantissa), infinity = ((1u << exponent) - 1) << mantissa;
  u32 largest = exponent == 4 ? 0x7e : infinity - 1;  // e4m3 has no infinity
  if (isinf(value)) return sign | (finite ? largest : infinity);

  int bias = (1 << (exponent - 1)) - 1;
  int scale = MAX((int)(B64(fabs(value)) >> 52) - 1023, 1 - bias);
  double steps = fabs(value) * power_of_two(mantissa - scale);
  steps = rounding == RN ? rint(steps) : rounding == RNA ? round(steps)
        : down ? floor(steps) : ceil(steps);
  u64 bits = ((u64)(scale + bias - 1) << mantissa) + (u64)steps;
  return sign | (bits <= largest ? bits : finite || down ? largest : infinity);
}

double widen(u32 bits, int exponent, int mantissa) {
  u32 top = (1u << exponent) - 1, scale = bits >> mantissa & top;
  u32 fraction = bits & ((1u << mantissa) - 1);
  double sign = bits >> (exponent + mantissa) & 1 ? -1 : 1;
  if (scale == top && (exponent != 4 || fraction == 7)) return fraction ? NAN : sign * INFINITY;
  if (scale) fraction |= 1u << mantissa;
  return sign * fraction * power_of_two((int)MAX(scale, 1) - (int)(top / 2) - mantissa);
}

double unrounded(char operation, double a, double b, double c, enum Rounding rounding) {
  if (operation != '+') return operation == '*' ? a * b : operation == '/' ? a / b : sqrt(a);
  double exact = a * b, sum = exact + c, share = sum - exact;
  double error = (exact - (sum - share)) + (c - share);
  if (sum == 0 && rounding == RM) return -(-exact - c);
  // An inexact sum is rounded to odd, which no later rounding takes for a tie or an exact value.
  if (error == 0 || !isfinite(sum) || B64(sum) & 1) return sum;
  return F64(B64(sum) + ((error > 0) == (sum > 0) ? 1 : -1));
}

double directed(char operation, double a, double b, double c, enum Rounding rounding) {
  volatile double x = a, result;  // so that the arithmetic stays between the two switches
  fesetround(rounding == RZ ? FE_TOWARDZERO : rounding == RM ? FE_DOWNWARD : FE_UPWARD);
  result = operation == '+' ? fma(x, b, c) : operation == '*' ? x * b
         : operation == '/' ? x / b : sqrt(x);
  fesetround(FE_TONEAREST);
  return result;
}

u32 permute(u32 a, u32 b, u32 selector) {
  u64 bytes = (u64)b << 32 | a;
  u32 result = 0;
  for (int i = 0; i < 4; i++, selector >>= 4) {
    u8 byte = bytes >> 8 * (selector & 7);
    result |= (u32)(selector & 8 ? (u8)((s8)byte >> 7) : byte) << 8 * i;
  }
  return result;
}

static u64 low_bits(u32 count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

u64 extract(u64 a, u32 start, u32 length, u32 width, bool is_signed) {
  start &= 255, length &= 255;
  u64 mask = start < width ? low_bits(MIN(length, width - start)) : 0;
  bool sign = is_signed && length && a >> MIN(start + length - 1, width - 1) & 1;
  return (a >> (start & 63) & mask) | (sign ? ~mask : 0);
}

u64 insert(u64 a, u64 b, u32 start, u32 length, u32 width) {
  start &= 255, length &= 255;
  if (start >= width) return b;
  u64 mask = low_bits(length) << start;
  return (b & ~mask) | (a << start & mask);
}

u64 reverse(u64 a, u32 width) {
  u64 result = 0;
  for (u32 i = 0; i < width; i++) result = result << 1 | (a >> i & 1);
  return result;
}

u32 dot(u32 a, u32 b, bool a_signed, bool b_signed) {
  u32 sum = 0;
  for (int i = 0; i < 32; i += 8)
    sum += extract(a, i, 8, 32, a_signed) * extract(b, i, 8, 32, b_signed);
  return sum;
}
