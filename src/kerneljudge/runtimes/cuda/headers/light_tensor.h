// Tensor. The operators that a source names are declared as in PyTorch's own headers, by `light.py`.
#pragma once
#include "light_types.h"

#ifdef __CUDACC__
#define KERNELJUDGE_ANYWHERE __host__ __device__
#else
#define KERNELJUDGE_ANYWHERE
#endif

namespace at {
using namespace c10;
class Tensor;
using TensorList = ArrayRef<Tensor>;
using ITensorListRef = TensorList;

template <class>
struct DefaultPtrTraits;
template <class>
struct RestrictPtrTraits;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits, class Index = int64_t>
class TensorAccessor;
template <class T, size_t N, template <class> class Traits, class Index>
class GenericPackedTensorAccessor;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, Traits, int32_t>;
template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
using PackedTensorAccessor64 = GenericPackedTensorAccessor<T, N, Traits, int64_t>;
}  // namespace at

namespace kerneljudge {
template <>
struct Convert<at::Tensor> {
  static Object to(const at::Tensor &tensor);
  static at::Tensor from(const Object &object);
  static Object name() { return list("Tensor"); }
};
}  // namespace kerneljudge

namespace at {
class Tensor {
  template <class Result, class... T>
  Result ask(const char *name, const T &...values) const {
    return kerneljudge::call<Result>("ask", object_, name, values...);
  }
  // The memory of sizes and strides is never freed, as a reference may outlive this copy.
  IntArrayRef kept(const char *name) const {
    return {(const int64_t *)kerneljudge::call<int64_t>("kept", ask<kerneljudge::Object>(name)), (size_t)dim()};
  }

 public:
  kerneljudge::Object object_;

  bool defined() const { return !object_.is_none(); }
  int64_t dim() const { return ask<int64_t>("dim"); }
  int64_t ndimension() const { return dim(); }
  int64_t numel() const { return ask<int64_t>("numel"); }
  int64_t size(int64_t axis) const { return ask<int64_t>("size", axis); }
  int64_t stride(int64_t axis) const { return ask<int64_t>("stride", axis); }
  int64_t storage_offset() const { return ask<int64_t>("storage_offset"); }
  int64_t element_size() const { return ask<int64_t>("element_size"); }
  size_t itemsize() const { return element_size(); }
  size_t nbytes() const { return numel() * element_size(); }
  IntArrayRef sizes() const { return kept("size"); }
  IntArrayRef strides() const { return kept("stride"); }
  bool requires_grad() const { return ask<bool>("requires_grad"); }
  bool is_floating_point() const { return ask<bool>("is_floating_point"); }
  bool is_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const {
    return kerneljudge::call<bool>("is_contiguous", object_, format);
  }
  ScalarType scalar_type() const { return ask<ScalarType>("dtype"); }
  TypeMeta dtype() const { return {scalar_type()}; }
  bool is_cuda() const { return kerneljudge::call<bool>("is_cuda", object_); }
  bool is_cpu() const { return !is_cuda(); }
  DeviceIndex get_device() const { return is_cuda() ? 0 : -1; }
  Device device() const { return {is_cuda() ? kCUDA : kCPU, get_device()}; }
  TensorOptions options() const { return TensorOptions(dtype()).device(device()); }

  void *data_ptr() const { return (void *)kerneljudge::call<int64_t>("pointer", object_); }
  void *mutable_data_ptr() const { return data_ptr(); }
  const void *const_data_ptr() const { return data_ptr(); }
  template <class T>
  T *data_ptr() const {
    return (T *)kerneljudge::call<int64_t>("pointer", object_, CppTypeToScalarType<T>::value);
  }
  template <class T>
  T *mutable_data_ptr() const { return data_ptr<T>(); }
  template <class T>
  const T *const_data_ptr() const { return data_ptr<std::remove_const_t<T>>(); }
  template <class T>
  T *data() const { return data_ptr<T>(); }

  Scalar item() const { return ask<Scalar>("item"); }
  template <class T>
  T item() const { return item().to<T>(); }
  Tensor contiguous(MemoryFormat format = MemoryFormat::Contiguous) const {
    return kerneljudge::call<Tensor>("operate", "contiguous self memory_format", *this, format);
  }
  Tensor to(TensorOptions options, bool non_blocking = false, bool copy = false) const {
    return kerneljudge::call<Tensor>("move", *this, options, copy);
  }
  Tensor to(Device device, ScalarType type) const { return to(TensorOptions(device).dtype(type)); }
  Tensor toType(ScalarType type) const { return to(type); }
  Tensor cpu() const { return to(kCPU); }
  Tensor cuda() const { return to(kCUDA); }
  Tensor operator[](int64_t index) const {
    return kerneljudge::call<Tensor>("operate", "select.int self dim index", *this, 0, index);
  }
  Tensor operator-() const { return kerneljudge::call<Tensor>("operate", "neg self", *this); }

  Tensor() = default;
  Tensor(const Tensor &) = default;
  Tensor &operator=(const Tensor &) & = default;
  Tensor &operator=(const Tensor &) &&;  // these two set the elements
  Tensor &operator=(const Scalar &) &&;

  template <class T, size_t N>
  TensorAccessor<T, N> accessor() const &;
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  auto packed_accessor32() const & { return PackedTensorAccessor32<T, N, Traits>(*this); }
  template <class T, size_t N, template <class> class Traits = DefaultPtrTraits>
  auto packed_accessor64() const & { return PackedTensorAccessor64<T, N, Traits>(*this); }

#include "light_methods.h"
};

#define KERNELJUDGE_OPERATOR(sign, name, A, B) \
  inline Tensor operator sign(const A &a, const B &b) { \
    return kerneljudge::call<Tensor>("arithmetic", name, a, b); \
  }
#define KERNELJUDGE_OPERATORS(sign, name) \
  KERNELJUDGE_OPERATOR(sign, name, Tensor, Tensor) \
  KERNELJUDGE_OPERATOR(sign, name, Tensor, Scalar) \
  KERNELJUDGE_OPERATOR(sign, name, Scalar, Tensor)
#define KERNELJUDGE_UPDATES(sign, name) \
  KERNELJUDGE_OPERATORS(sign, name) \
  KERNELJUDGE_OPERATOR(sign##=, "i" name, Tensor, Tensor) \
  KERNELJUDGE_OPERATOR(sign##=, "i" name, Tensor, Scalar)
KERNELJUDGE_UPDATES(+, "add") KERNELJUDGE_UPDATES(-, "sub")
KERNELJUDGE_UPDATES(*, "mul") KERNELJUDGE_UPDATES(/, "truediv")
KERNELJUDGE_OPERATORS(<, "lt") KERNELJUDGE_OPERATORS(>, "gt")

inline optional<Device> device_of(const Tensor &tensor) { return tensor.device(); }
}  // namespace at

namespace kerneljudge {
inline Object Convert<at::Tensor>::to(const at::Tensor &tensor) { return to_python(tensor.object_); }
inline at::Tensor Convert<at::Tensor>::from(const Object &object) {
  at::Tensor tensor;
  return tensor.object_ = object, tensor;
}
}  // namespace kerneljudge

#include "light_extras.h"
#include "light_functions.h"

#define KERNELJUDGE_CASE(TYPE, type, ...) \
  case TYPE: { \
    using scalar_t = type; \
    return __VA_ARGS__(); \
  }
#define KERNELJUDGE_DISPATCH(TYPE, NAME, ...) \
  [&] { \
    switch (TYPE) { \
      __VA_ARGS__ \
      default: ::kerneljudge::refuse("", NAME, " not implemented for ", TYPE); \
    } \
  }()
#define KERNELJUDGE_FLOATS(...) \
  KERNELJUDGE_CASE(::c10::kDouble, double, __VA_ARGS__) KERNELJUDGE_CASE(::c10::kFloat, float, __VA_ARGS__)
#define KERNELJUDGE_ALSO(TYPE, ...) KERNELJUDGE_CASE(TYPE, ::kerneljudge::TypeOf<TYPE>::type, __VA_ARGS__)
#define AT_DISPATCH_FLOATING_TYPES(TYPE, NAME, ...) \
  KERNELJUDGE_DISPATCH(TYPE, NAME, KERNELJUDGE_FLOATS(__VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND(ONE, TYPE, NAME, ...) \
  KERNELJUDGE_DISPATCH(TYPE, NAME, KERNELJUDGE_FLOATS(__VA_ARGS__) KERNELJUDGE_ALSO(ONE, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND2(ONE, TWO, TYPE, NAME, ...) \
  KERNELJUDGE_DISPATCH(TYPE, NAME, KERNELJUDGE_FLOATS(__VA_ARGS__) \
                       KERNELJUDGE_ALSO(ONE, __VA_ARGS__) KERNELJUDGE_ALSO(TWO, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) AT_DISPATCH_FLOATING_TYPES_AND(::c10::kHalf, __VA_ARGS__)

namespace kerneljudge {
template <c10::ScalarType>
struct TypeOf;
#define KERNELJUDGE_TYPE_OF(cpp, name, python) \
  template <> \
  struct TypeOf<c10::k##name> { \
    using type = cpp; \
  };
KERNELJUDGE_TYPES(KERNELJUDGE_TYPE_OF)
}  // namespace kerneljudge
