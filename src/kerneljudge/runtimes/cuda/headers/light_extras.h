// What PyTorch's headers write by hand, beside its operators.
#pragma once

namespace at {

inline Tensor &Tensor::operator=(const Tensor &other) && {
  return kerneljudge::call("operate", "copy_ self src", *this, other), *this;
}
inline Tensor &Tensor::operator=(const Scalar &value) && {
  return kerneljudge::call("operate", "fill_.Scalar self value", *this, value), *this;
}

template <class T, size_t N, template <class> class Traits, class Index>
class TensorAccessor {
 public:
  KERNELJUDGE_ANYWHERE TensorAccessor(T *data, const Index *sizes, const Index *strides)
      : data_(data), sizes_(sizes), strides_(strides) {}
  KERNELJUDGE_ANYWHERE Index size(Index axis) const { return sizes_[axis]; }
  KERNELJUDGE_ANYWHERE Index stride(Index axis) const { return strides_[axis]; }
  KERNELJUDGE_ANYWHERE T *data() const { return data_; }
  KERNELJUDGE_ANYWHERE decltype(auto) operator[](Index i) const {
    if constexpr (N == 1) return data_[strides_[0] * i];
    else return TensorAccessor<T, N - 1, Traits, Index>(data_ + strides_[0] * i, sizes_ + 1, strides_ + 1);
  }

 private:
  T *data_;
  const Index *sizes_, *strides_;
};

template <class T, size_t N, template <class> class Traits, class Index>
class GenericPackedTensorAccessor {
 public:
  explicit GenericPackedTensorAccessor(const Tensor &tensor) : data_(tensor.data_ptr<T>()) {
    TORCH_CHECK(tensor.dim() == N, "TensorAccessor expected ", N, " dims but tensor has ", tensor.dim());
    for (size_t i = 0; i < N; i++) sizes_[i] = tensor.size(i), strides_[i] = tensor.stride(i);
  }
  KERNELJUDGE_ANYWHERE Index size(Index axis) const { return sizes_[axis]; }
  KERNELJUDGE_ANYWHERE Index stride(Index axis) const { return strides_[axis]; }
  KERNELJUDGE_ANYWHERE T *data() const { return data_; }
  KERNELJUDGE_ANYWHERE decltype(auto) operator[](Index i) const {
    return TensorAccessor<T, N, Traits, Index>(data_, sizes_, strides_)[i];
  }

 private:
  T *data_;
  Index sizes_[N], strides_[N];
};

template <class T, size_t N>
TensorAccessor<T, N> Tensor::accessor() const & {
  TORCH_CHECK(dim() == N, "TensorAccessor expected ", N, " dims but tensor has ", dim());
  return {data_ptr<T>(), sizes().data(), strides().data()};
}

struct NoGradGuard {
  NoGradGuard() : before(kerneljudge::call<bool>("swap_grad_mode", false)) {}
  ~NoGradGuard() { kerneljudge::call("swap_grad_mode", before); }
  bool before;
};

}  // namespace at
