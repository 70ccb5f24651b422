// The namespace `torch`, as in <torch/types.h>.
#pragma once
#include "light_tensor.h"

namespace torch {
using namespace at;
using Dtype = ScalarType;
constexpr auto kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong;
constexpr auto kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;
constexpr auto kU8 = kByte, kI8 = kChar, kI16 = kShort, kI32 = kInt, kI64 = kLong;
constexpr auto kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;

template <class T>
Tensor tensor(const std::vector<T> &values, TensorOptions options = {}) {
  return kerneljudge::call<Tensor>("tensor", values, options);
}
template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
Tensor tensor(std::initializer_list<T> values, TensorOptions options = {}) {
  return tensor(std::vector<T>(values), options);
}
inline Tensor tensor(const Scalar &value, TensorOptions options = {}) {
  return kerneljudge::call<Tensor>("tensor", value, options);
}
}  // namespace torch
