// The light headers give PyTorch's C++ interface by calling its Python one, through `bridge.py`.
// They compile in a second. What they lack is a compile error, and then the real ones are used.
#pragma once
#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmath>
#include <initializer_list>
#include <limits>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

extern "C" {
struct _object;
void Py_IncRef(_object *);
void Py_DecRef(_object *);
int Py_IsInitialized();
_object *Py_BuildValue(const char *, ...);
_object *PyImport_AddModule(const char *);
_object *PyObject_CallMethod(_object *, const char *, const char *, ...);
_object *PyList_GetItem(_object *, long);
long PyList_Size(_object *);
int PyList_Append(_object *, _object *);
long long PyLong_AsLongLong(_object *);
double PyFloat_AsDouble(_object *);
const char *PyUnicode_AsUTF8(_object *);
}

namespace kerneljudge {

struct PythonError {};  // Python's own exception is set

class Object {
 public:
  Object() = default;
  explicit Object(_object *owned) : pointer_(owned) {
    if (!owned) throw PythonError();
  }
  Object(const Object &other) : pointer_(other.pointer_) { Py_IncRef(pointer_); }
  Object &operator=(Object other) { return std::swap(pointer_, other.pointer_), *this; }
  ~Object() {
    if (pointer_ && Py_IsInitialized()) Py_DecRef(pointer_);
  }
  static Object borrowed(_object *pointer) { return Py_IncRef(pointer), Object(pointer); }
  static Object none() { return Object(Py_BuildValue("")); }
  _object *get() const { return pointer_; }
  bool is_none() const { return !pointer_ || pointer_ == none().get(); }
  Object operator[](long index) const { return borrowed(PyList_GetItem(pointer_, index)); }

 private:
  _object *pointer_ = nullptr;
};

// `to` and `from` Python. `name` tells `bridge.py` how to check an argument, as pybind11 would.
template <class T, class = void>
struct Convert;

template <class T>
Object to_python(const T &value) { return Convert<std::decay_t<const T>>::to(value); }

template <class... T>
Object list(const T &...values) {
  Object result(Py_BuildValue("[]"));
  (PyList_Append(result.get(), to_python(values).get()), ...);
  return result;
}

template <class Result = Object, class... T>
Result call(const char *function, const T &...values) {
  _object *bridge = PyImport_AddModule("kerneljudge.runtimes.cuda.bridge");
  Object result(PyObject_CallMethod(bridge, "call", "sO", function, list(values...).get()));
  if constexpr (!std::is_void_v<Result>) return Convert<Result>::from(result);
}

template <>
struct Convert<Object> {
  static Object to(const Object &value) { return value.get() ? value : Object::none(); }
  static Object from(const Object &value) { return value; }
};

template <>
struct Convert<const char *> {
  static Object to(const char *text) { return Object(Py_BuildValue("s", text)); }
};

template <class T>
struct Convert<T, std::enable_if_t<std::is_arithmetic_v<T>>> {
  static Object to(T value) {
    if (std::is_floating_point_v<T>) return Object(Py_BuildValue("d", (double)value));
    Object whole(Py_BuildValue("L", (long long)value));
    return std::is_same_v<T, bool> ? Object(PyObject_CallMethod(whole.get(), "__bool__", "")) : whole;
  }
  static T from(const Object &value) {
    if (std::is_floating_point_v<T>) return (T)PyFloat_AsDouble(value.get());
    return (T)PyLong_AsLongLong(value.get());
  }
  static Object name() {
    if (std::is_floating_point_v<T>) return list("float");
    if (std::is_same_v<T, bool>) return list("bool");
    return list("int", (int)sizeof(T) * 8, (int)std::is_signed_v<T>);
  }
};

template <class T>
struct Convert<std::optional<T>> {
  static Object to(const std::optional<T> &value) { return value ? to_python(*value) : Object::none(); }
  static std::optional<T> from(const Object &value) {
    return value.is_none() ? std::optional<T>() : Convert<T>::from(value);
  }
  static Object name() { return list("optional", Convert<T>::name()); }
};

template <class T>
struct Convert<std::vector<T>> {
  static Object to(const std::vector<T> &values) {
    Object result = list();
    for (const T &value : values) PyList_Append(result.get(), to_python(value).get());
    return result;
  }
  static std::vector<T> from(const Object &values) {
    std::vector<T> result;
    for (long i = 0; i < PyList_Size(values.get()); i++) result.push_back(Convert<T>::from(values[i]));
    return result;
  }
  static Object name() { return list("list", Convert<T>::name()); }
};

template <class... T>
struct Convert<std::tuple<T...>> {
  static Object to(const std::tuple<T...> &values) {
    return call("tuple", std::apply([](const T &...parts) { return list(parts...); }, values));
  }
  static std::tuple<T...> from(const Object &values) {
    long i = 0;
    return std::tuple<T...>{Convert<T>::from(values[i++])...};
  }
  static Object name() { return list("tuple", Convert<T>::name()...); }
};

#ifdef KERNELJUDGE_STRINGS
template <>
struct Convert<std::string> {
  static Object to(const std::string &text) { return to_python(text.c_str()); }
  static std::string from(const Object &text) { return PyUnicode_AsUTF8(text.get()); }
  static Object name() { return list("str"); }
};
#endif

// What is no number, text or list is left out of a message.
template <class T, class = void>
constexpr bool is_shown = false;
template <class T>
constexpr bool is_shown<T, std::void_t<decltype(sizeof(Convert<std::decay_t<const T>>))>> = true;

template <class T>
Object shown(const T &part) {
  if constexpr (is_shown<T>) return to_python(part);
  else return to_python("?");
}

template <class... T>
[[noreturn]] void refuse(const char *otherwise, const T &...parts) {
  call("refuse", otherwise, shown(parts)...);
  throw PythonError();
}

}  // namespace kerneljudge

#define TORCH_CHECK(condition, ...) \
  if (!(condition)) { \
    ::kerneljudge::refuse("Expected " #condition " to be true, but got false.", ##__VA_ARGS__); \
  }
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT(...) do { TORCH_CHECK(__VA_ARGS__) } while (false)
#define AT_ASSERTM AT_ASSERT
#define AT_ERROR(...) AT_ASSERT(false, __VA_ARGS__)
