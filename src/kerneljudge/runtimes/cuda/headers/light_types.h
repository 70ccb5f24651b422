// The small types of PyTorch's C++ interface.
#pragma once
#include "light_python.h"

namespace c10 {
using std::nullopt;
using std::optional;
struct Half;
struct BFloat16;
struct Float8_e4m3fn;
struct Float8_e5m2;

#define KERNELJUDGE_TYPES(_) \
  _(uint8_t, Byte, uint8) _(int8_t, Char, int8) _(int16_t, Short, int16) _(int, Int, int32) \
  _(int64_t, Long, int64) _(c10::Half, Half, float16) _(float, Float, float32) \
  _(double, Double, float64) _(bool, Bool, bool) _(c10::BFloat16, BFloat16, bfloat16) \
  _(c10::Float8_e4m3fn, Float8_e4m3fn, float8_e4m3fn) _(c10::Float8_e5m2, Float8_e5m2, float8_e5m2)

#define KERNELJUDGE_ENUMERATOR(type, name, python) name,
enum class ScalarType : int8_t { KERNELJUDGE_TYPES(KERNELJUDGE_ENUMERATOR) };
template <class T>
struct CppTypeToScalarType;
#define KERNELJUDGE_CONSTANT(type, name, python) \
  constexpr ScalarType k##name = ScalarType::name; \
  template <> \
  struct CppTypeToScalarType<type> : std::integral_constant<ScalarType, k##name> {};
KERNELJUDGE_TYPES(KERNELJUDGE_CONSTANT)

enum class DeviceType : int8_t { CPU, CUDA };
enum class Layout : int8_t { Strided };
enum class MemoryFormat : int8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA;
constexpr Layout kStrided = Layout::Strided;
using DeviceIndex = int8_t;

class Device {
 public:
  Device(DeviceType type, DeviceIndex index = -1) : type_(type), index_(index) {}
  DeviceType type() const { return type_; }
  DeviceIndex index() const { return index_; }
  bool is_cuda() const { return type_ == kCUDA; }
  bool is_cpu() const { return type_ == kCPU; }
  bool operator==(const Device &other) const { return type_ == other.type_ && index_ == other.index_; }
  bool operator!=(const Device &other) const { return !(*this == other); }

 private:
  DeviceType type_;
  DeviceIndex index_;
};

template <class T>
class ArrayRef {
 public:
  ArrayRef() = default;
  ArrayRef(const T &one) : data_(&one), size_(1) {}
  ArrayRef(const T *data, size_t size) : data_(data), size_(size) {}
  ArrayRef(const T *begin, const T *end) : data_(begin), size_(end - begin) {}
  ArrayRef(const std::vector<T> &values) : data_(values.data()), size_(values.size()) {}
  ArrayRef(const std::initializer_list<T> &values) : data_(values.begin()), size_(values.size()) {}
  template <size_t N>
  ArrayRef(const T (&values)[N]) : data_(values), size_(N) {}
  const T *begin() const { return data_; }
  const T *end() const { return data_ + size_; }
  const T *data() const { return data_; }
  size_t size() const { return size_; }
  bool empty() const { return !size_; }
  const T &operator[](size_t index) const { return data_[index]; }
  const T &front() const { return data_[0]; }
  const T &back() const { return data_[size_ - 1]; }
  ArrayRef slice(size_t start, size_t count) const { return {data_ + start, count}; }
  ArrayRef slice(size_t start) const { return slice(start, size_ - start); }
  std::vector<T> vec() const { return std::vector<T>(begin(), end()); }
  bool equals(ArrayRef other) const { return vec() == other.vec(); }
  friend bool operator==(ArrayRef a, ArrayRef b) { return a.equals(b); }
  friend bool operator!=(ArrayRef a, ArrayRef b) { return !a.equals(b); }

 private:
  const T *data_ = nullptr;
  size_t size_ = 0;
};
using IntArrayRef = ArrayRef<int64_t>;

struct OptionalIntArrayRef {
  OptionalIntArrayRef(std::nullopt_t = nullopt) {}
  OptionalIntArrayRef(int64_t one) : values(std::vector<int64_t>{one}) {}
  OptionalIntArrayRef(IntArrayRef given) : values(given.vec()) {}
  OptionalIntArrayRef(const std::vector<int64_t> &given) : values(given) {}
  OptionalIntArrayRef(const std::initializer_list<int64_t> &given) : values(given) {}
  optional<std::vector<int64_t>> values;
};

struct Scalar {
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>>
  Scalar(T value) : object(kerneljudge::to_python(value)) {}
  explicit Scalar(kerneljudge::Object value) : object(value) {}
  template <class T>
  T to() const { return kerneljudge::call<T>("number", object, std::is_floating_point_v<T>); }
  float toFloat() const { return to<float>(); }
  double toDouble() const { return to<double>(); }
  int toInt() const { return to<int>(); }
  int64_t toLong() const { return to<int64_t>(); }
  kerneljudge::Object object;
};

// What `dtype()` returns, which compares with a ScalarType but is none.
struct TypeMeta {
  ScalarType toScalarType() const { return type; }
  friend bool operator==(TypeMeta a, TypeMeta b) { return a.type == b.type; }
  friend bool operator!=(TypeMeta a, TypeMeta b) { return a.type != b.type; }
  friend bool operator==(TypeMeta a, ScalarType b) { return a.type == b; }
  friend bool operator!=(TypeMeta a, ScalarType b) { return a.type != b; }
  ScalarType type;
};

struct TensorOptions {
  TensorOptions() = default;
  TensorOptions(ScalarType type) : type_(type) {}
  TensorOptions(TypeMeta type) : type_(type.type) {}
  TensorOptions(Device device) : device_(device) {}
  TensorOptions(DeviceType device) : device_(device) {}
  TensorOptions dtype(ScalarType type) const { return with(&TensorOptions::type_, type); }
  TensorOptions dtype(TypeMeta type) const { return dtype(type.type); }
  TensorOptions device(Device device) const { return with(&TensorOptions::device_, device); }
  TensorOptions device(DeviceType type, DeviceIndex index) const { return device(Device(type, index)); }
  TensorOptions memory_format(MemoryFormat format) const { return with(&TensorOptions::format_, format); }
  TensorOptions layout(Layout) const { return *this; }
  TensorOptions requires_grad(bool) const { return *this; }
  TypeMeta dtype() const { return {type_.value_or(kFloat)}; }
  Device device() const { return device_.value_or(kCPU); }

  template <class T>
  TensorOptions with(optional<T> TensorOptions::*field, T value) const {
    TensorOptions result = *this;
    return result.*field = value, result;
  }
  optional<ScalarType> type_;
  optional<Device> device_;
  optional<MemoryFormat> format_;
};
inline TensorOptions dtype(ScalarType type) { return type; }
inline TensorOptions dtype(TypeMeta type) { return type; }
inline TensorOptions device(Device device) { return device; }

struct DeviceGuard {
  explicit DeviceGuard(Device) {}
};
struct OptionalDeviceGuard {
  explicit OptionalDeviceGuard(optional<Device> = nullopt) {}
};
}  // namespace c10

namespace kerneljudge {
#define KERNELJUDGE_NAME(type, name, python) #python,
inline const char *const TYPE_NAMES[] = {KERNELJUDGE_TYPES(KERNELJUDGE_NAME)};

template <>
struct Convert<c10::ScalarType> {
  static Object to(c10::ScalarType type) { return call("constant", TYPE_NAMES[(int)type]); }
  static c10::ScalarType from(const Object &type) {
    Object name = call("type_name", type);
    for (size_t i = 0; i < sizeof TYPE_NAMES / sizeof *TYPE_NAMES; i++)
      if (!strcmp(TYPE_NAMES[i], PyUnicode_AsUTF8(name.get()))) return (c10::ScalarType)i;
    return (c10::ScalarType)-1;  // equal to none that the source can name
  }
};

template <class T>
struct Convert<c10::ArrayRef<T>> : Convert<std::vector<T>> {
  static Object to(c10::ArrayRef<T> values) { return to_python(values.vec()); }
};

#define KERNELJUDGE_TO_PYTHON(type, expression) \
  template <> \
  struct Convert<type> { \
    static Object to(const type &value) { return expression; } \
  };
KERNELJUDGE_TO_PYTHON(c10::Device, call("device", value.is_cuda()))
KERNELJUDGE_TO_PYTHON(c10::Layout, call("constant", "strided"))
KERNELJUDGE_TO_PYTHON(c10::MemoryFormat, call("memory_format", (int)value))
KERNELJUDGE_TO_PYTHON(c10::OptionalIntArrayRef, to_python(value.values))
KERNELJUDGE_TO_PYTHON(c10::TypeMeta, to_python(value.type))
KERNELJUDGE_TO_PYTHON(c10::TensorOptions, call("options", value.type_, value.device_, value.format_))

template <>
struct Convert<c10::Scalar> {
  static Object to(const c10::Scalar &value) { return value.object; }
  static c10::Scalar from(const Object &value) { return c10::Scalar(value); }
};
}  // namespace kerneljudge
