// As much of pybind11 as `m.def` needs, as in <torch/extension.h>.
#pragma once
#include "light_torch.h"

namespace kerneljudge {

// An ArrayRef argument needs a vector to refer to.
template <class T>
struct Held {
  using type = T;
};
template <class T>
struct Held<c10::ArrayRef<T>> {
  using type = std::vector<T>;
};

template <class Result, class... T>
_object *invoke(Result (*function)(T...), _object *arguments) {
  try {
    using Values = std::tuple<typename Held<std::decay_t<T>>::type...>;
    Values values = Convert<Values>::from(Object::borrowed(arguments));
    Object result = Object::none();
    if constexpr (std::is_void_v<Result>) std::apply(function, values);
    else result = to_python(std::apply(function, values));
    return Py_IncRef(result.get()), result.get();
  } catch (const PythonError &) {
  } catch (const std::exception &error) {
    _object *bridge = PyImport_AddModule("kerneljudge.runtimes.cuda.bridge");
    PyObject_CallMethod(bridge, "refuse", "s", error.what());
  }
  return nullptr;
}

struct Argument {
  explicit Argument(const char *name) : described(list(name)) {}
  template <class T>
  Argument &operator=(const T &otherwise) {
    return PyList_Append(described.get(), to_python(otherwise).get()), *this;
  }
  Object described;
};
KERNELJUDGE_TO_PYTHON(Argument, value.described)
KERNELJUDGE_TO_PYTHON(std::nullopt_t, Object::none())

struct Module {
  template <class Result, class... T, class... Extras>
  Module &def(const char *name, Result (*function)(T...), const Extras &...extras) {
    auto entry = &invoke<Result, T...>;
    Object types = list(Convert<std::decay_t<T>>::name()...);
    call("define", object, name, (int64_t)entry, (int64_t)function, types, list(extras...));
    return *this;
  }
  template <class Lambda, class... Extras, class = std::enable_if_t<std::is_class_v<Lambda>>>
  Module &def(const char *name, Lambda function, const Extras &...extras) {
    return def(name, +function, extras...);
  }
  const char *&doc() { return text; }

  Object object;
  const char *text;
};

}  // namespace kerneljudge

namespace pybind11 {
using arg = kerneljudge::Argument;
using module = kerneljudge::Module;
using module_ = module;
}  // namespace pybind11
namespace py = pybind11;

namespace torch {
template <class Function>
auto wrap_pybind_function(Function &&function) { return function; }
}  // namespace torch

#define PYBIND11_MODULE(name, m) \
  static void kerneljudge_define(py::module &); \
  extern "C" void kerneljudge_bind(_object *object) { \
    py::module module{kerneljudge::Object::borrowed(object)}; \
    kerneljudge_define(module); \
  } \
  void kerneljudge_define(py::module &m)
