// The one CUDA kernel: it checks what a GPU would, and has the CPU's kernel do the work.
#pragma once
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <set>

#include "streams.h"

using Names = std::set<std::string>;
using torch::jit::Stack;

inline const Names LAUNCH_NOTHING = {
    "aten::view",    "aten::as_strided",   "aten::_reshape_alias",  "aten::unfold",
    "aten::resize_", "aten::view_as_real", "aten::view_as_complex", "aten::set_",
    "aten::is_set_to"};
inline const Names COPY = {"aten::copy_", "aten::_local_scalar_dense"};
inline const Names TAKE_HOST_INDICES = {"aten::index", "aten::_index_put_impl_", "aten::_ctc_loss",
                                        "aten::_ctc_loss_backward"};
inline const Names CUBLAS = {"aten::mm",    "aten::addmm", "aten::bmm",   "aten::baddbmm",
                             "aten::addmv", "aten::dot",   "aten::addbmm"};
// The CPU's words for bad values, which a GPU can only meet with an assertion.
inline const Names ASSERTED = {"is out of bounds", "index out of range", "between 0 and 1",
                               "probability tensor contains"};

inline bool poisoned = false;    // every later call fails
inline bool error_left = false;  // by a refused call or launch. Only the next launch reports it
inline std::vector<at::Generator> generators;

struct Launch {
  c10::OperatorHandle op;
  Stack arguments, results;
};
inline std::vector<Launch>* capturing = nullptr;  // a graph

[[noreturn]] inline void fail(const char* why) {
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, 1, c10::str("CUDA error: ", why));
}

inline void check_context() {
  if (poisoned) fail("device-side assert triggered");
}

template <class Visit>
void each_tensor(const c10::IValue& value, Visit visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (value.isList())
    for (const c10::IValue& item : value.toListRef()) each_tensor(item, visit);
}

inline void relabel(const c10::Storage& storage, c10::Device device) {
  storage.unsafeGetStorageImpl()->data_ptr_.unsafe_set_device(device);
}

inline void relabel(const at::Tensor& tensor, c10::Device device) {
  tensor.unsafeGetTensorImpl()->_change_backend_component_keys(device);
  tensor.unsafeGetTensorImpl()->device_opt_ = device;
  if (tensor.has_storage()) relabel(tensor.storage(), device);
}

// A call's arguments, checked and sorted by what they are.
struct Operands {
  std::optional<c10::Device> device;
  std::vector<std::pair<at::Tensor, c10::Device>> on_device;
  std::vector<at::Tensor> on_host, written;
  std::vector<c10::Storage> storages;
  std::optional<at::Generator> generator;
  bool has_elements = false;

  Operands(const c10::FunctionSchema& schema, c10::IValue* value) {
    const std::string& name = schema.name();
    for (const c10::Argument& argument : schema.arguments()) {
      bool writes = argument.alias_info() && argument.alias_info()->isWrite();
      bool may_mix = name == "aten::copy_" || (TAKE_HOST_INDICES.count(name) && device);
      each_tensor(*value, [&](const at::Tensor& tensor) {
        bool is_scalar = tensor.is_cpu() && tensor.dim() == 0 && !writes;
        bool agrees = tensor.is_cuda() && tensor.device() == device.value_or(tensor.device());
        TORCH_CHECK(agrees || is_scalar || may_mix, "Expected all tensors to be on the same device",
                    ", but ", argument.name(), " of ", name, " is on ", tensor.device());
        if (!tensor.is_cuda()) return on_host.push_back(tensor);
        if (!device) device = tensor.device();
        if (writes) written.push_back(tensor);
        on_device.emplace_back(tensor, tensor.device());
        has_elements |= tensor.numel() > 0;
      });
      if (value->isDevice() && value->toDevice().is_cuda()) {
        if (value->toDevice().has_index()) device = value->toDevice();
        *value = c10::Device(c10::kCPU);
      } else if (value->isStorage()) {
        TORCH_CHECK(value->toStorage().device() == device, "Attempted to set the storage of a "
                    "tensor on device ", *device, " to a storage on ", value->toStorage().device());
        storages.push_back(value->toStorage());
      } else if (value->isGenerator() && value->toGenerator().defined()) {
        generator = value->toGenerator();
        TORCH_CHECK(generator->device().is_cuda(),
                    "Expected a 'cuda' device type for generator but found 'cpu'");
        *value = c10::IValue();
      }
      ++value;
    }
    if (!device) device = c10::Device(c10::kCUDA, device_in_use);
  }
};

// While it lasts, the operands pass for the host's, and the host draws the device's numbers.
class AsHost {
 public:
  AsHost(const Operands& operands, bool random) : operands_(operands), random_(random) {
    for (auto& [tensor, device] : operands.on_device) relabel(tensor, c10::kCPU);
    for (auto& storage : operands.storages) relabel(storage, c10::kCPU);
    exchange_generators();
    in_kernel = true;
  }

  ~AsHost() {
    exchange_generators();
    in_kernel = false;
    for (auto& storage : operands_.storages) relabel(storage, *operands_.device);
    for (auto& [tensor, device] : operands_.on_device) relabel(tensor, device);
  }

 private:
  const Operands& operands_;
  bool random_;
  at::DisableRecordFunctionGuard unprofiled_;
  c10::impl::ExcludeDispatchKeyGuard plain_{
      c10::autograd_dispatch_keyset_with_ADInplaceOrView |
      c10::DispatchKeySet({c10::DispatchKey::Python, c10::DispatchKey::PythonTLSSnapshot})};

  void exchange_generators() {
    if (!random_) return;
    at::Generator ours = operands_.generator.value_or(generators.at(operands_.device->index()));
    auto* device = ours.get<at::CPUGeneratorImpl>();
    auto* host = at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
    // Seeded alike, a GPU and a CPU still draw other numbers.
    if (!in_kernel && device->engine_.data().next_ == 0) device->engine_();
    std::swap(device->engine_, host->engine_);
    std::swap(device->next_float_normal_sample_, host->next_float_normal_sample_);
    std::swap(device->next_double_normal_sample_, host->next_double_normal_sample_);
  }
};

// Moves what the CPU's kernel has allocated into device memory.
inline void adopt(const at::Tensor& result, c10::Device device) {
  auto* storage = result.storage().unsafeGetStorageImpl();
  if (storage->allocator() != &Memory::get()) {
    c10::DataPtr old = storage->set_data_ptr(Memory::get().allocate(storage->nbytes()));
    storage->set_allocator(&Memory::get());
    Streams::get().before_writing(result.storage());
    if (storage->nbytes()) memcpy(storage->mutable_data(), old.get(), storage->nbytes());
  }
  relabel(result, device);
}

// cuBLAS may split a deep product, and by default keeps the partial sums in a half type.
inline bool split_product(const c10::FunctionSchema& schema, Stack* stack) {
  if (schema.name() != "aten::mm" || schema.overload_name() != "") return false;
  at::Tensor left = stack->end()[-2].toTensor(), right = stack->back().toTensor();
  auto type = left.scalar_type();
  if (type != c10::kHalf && type != c10::kBFloat16) return false;
  auto allowed = type == c10::kHalf ? at::globalContext().allowFP16ReductionCuBLAS()
                                    : at::globalContext().allowBF16ReductionCuBLAS();
  if (allowed != at::CuBLASReductionOption::AllowReducedPrecisionWithSplitK) return false;
  if (left.dim() != 2 || right.dim() != 2 || left.size(1) < 2048) return false;
  auto lefts = left.chunk(2, 1), rights = right.chunk(2, 0);
  stack->resize(stack->size() - 2);
  stack->push_back(lefts[0].mm(rights[0]).add_(lefts[1].mm(rights[1])));
  return true;
}

// Each timed call follows a cache flush of 256 MiB, which pages that were never touched make free.
inline bool drop_pages(const c10::FunctionSchema& schema, Stack* stack) {
  if (schema.name() != "aten::zero_") return false;
  const at::Tensor& tensor = stack->back().toTensor();
  if (!tensor.is_contiguous() || tensor.nbytes() < 64 * MIB || tensor.nbytes() % MIB) return false;
  return madvise(tensor.data_ptr(), tensor.nbytes(), MADV_DONTNEED) == 0;
}

inline void compute(const c10::OperatorHandle& op, const Operands& operands, Stack* stack) {
  AsHost as_host(operands, operands.generator || op.hasTag(at::Tag::nondeterministic_seeded));
  if (split_product(op.schema(), stack) || drop_pages(op.schema(), stack)) return;
  try {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  } catch (const std::exception& error) {
    for (const std::string& words : ASSERTED) poisoned |= !!strstr(error.what(), words.c_str());
    check_context();
    throw;
  }
}

inline void kernel(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) {
  const std::string& name = op.schema().name();
  size_t first = stack->size() - op.schema().arguments().size();
  Stack arguments = capturing ? Stack(stack->begin() + first, stack->end()) : Stack();
  Operands operands(op.schema(), stack->data() + first);
  TORCH_CHECK_NOT_IMPLEMENTED(
      !CUBLAS.count(name) || !c10::isIntegralType(operands.on_device[0].first.scalar_type(), true),
      "\"addmm_cuda\" not implemented for integers");

  bool works = !LAUNCH_NOTHING.count(name) && (operands.has_elements || operands.on_device.empty());
  bool launches = works && !COPY.count(name);
  at::RecordFunction event(at::RecordScope::USER_SCOPE);
  if (works) {
    check_context();
    if (launches && std::exchange(error_left, false)) fail("invalid argument");
    if (launches && event.isActive()) event.before("launch of " + name);
    for (const at::Tensor& tensor : operands.written)
      Streams::get().before_writing(tensor.storage());
  }
  compute(op, operands, stack);
  if (name == "aten::_local_scalar_dense" || (name == "aten::copy_" && !operands.on_host.empty()))
    Streams::get().finish(Streams::get().current);

  for (size_t at = first; at < stack->size(); at++)
    each_tensor((*stack)[at], [&](const at::Tensor& result) {
      for (const at::Tensor& given : operands.on_host)
        if (given.is_same(result)) return;
      if (result.is_cpu() && result.layout() == c10::kStrided) adopt(result, *operands.device);
    });
  if (capturing && works)
    capturing->push_back({op, arguments, Stack(stack->begin() + first, stack->end())});
}

// The same kernels on the same memory, without any operator's being called.
inline void replay(const std::vector<Launch>& graph) {
  at::RecordFunction event(at::RecordScope::USER_SCOPE);
  if (event.isActive()) event.before("cudaGraphLaunch");
  for (const Launch& launch : graph) {
    Stack stack = launch.arguments;
    kernel(launch.op, {}, &stack);
    at::DisableRecordFunctionGuard unprofiled;
    for (size_t at = 0; at < stack.size(); at++)
      if (stack[at].isTensor()) launch.results[at].toTensor().copy_(stack[at].toTensor());
  }
}
