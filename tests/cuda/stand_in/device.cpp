// Registers the stand-in with PyTorch as its CUDA back end. site/stand_in_driver.py calls this.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include "kernels.h"

using c10::Device, c10::DeviceIndex, c10::Stream;

static DeviceIndex device_count = 2;

// For autograd's engine, which keeps to the default stream here.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return device_count; }
  Device getDevice() const override { return {c10::kCUDA, device_in_use}; }
  void setDevice(Device device) const override {
    if (device.index() >= device_count) fail("invalid device ordinal");
    uncheckedSetDevice(device);
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) device_in_use = device.index();
  }
  Device exchangeDevice(Device device) const override {
    Device before = getDevice();
    setDevice(device);
    return before;
  }
  Stream getStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const override { return stream; }
  void record(void**, const Stream&, DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  void destroyEvent(void*, DeviceIndex) const noexcept override {}
  bool queryEvent(void*) const override { return true; }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}
  void synchronizeDevice(DeviceIndex) const override { Streams::get().finish_all(); }
};

struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasCUDA() const override { return device_count > 0; }
  bool isAvailable() const override { return hasCUDA(); }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return device_count; }
  DeviceIndex getCurrentDevice() const override { return device_in_use; }
  std::string showConfig() const override { return "  - A stand-in for CUDA\n"; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
  const at::Generator& getDefaultGenerator(DeviceIndex index) const override {
    return generators.at(index < 0 ? device_in_use : index);
  }
  at::Generator getNewGenerator(DeviceIndex index) const override {
    at::Generator made = at::detail::createCPUGenerator();
    made.unsafeGetGeneratorImpl()->device_ = Device(c10::kCUDA, index);
    return made;
  }
};

template <class Value>
using Maybe = std::optional<Value>;
static const c10::DispatchKeySet CUDA(c10::DispatchKey::CUDA);

static at::Tensor empty(c10::IntArrayRef size, Maybe<c10::ScalarType> type, Maybe<c10::Layout>,
                        Maybe<Device> device, Maybe<bool>, Maybe<c10::MemoryFormat> format) {
  c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(size, &Memory::get(), CUDA, c10::dtype_or_default(type), format);
}

static at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef stride,
                                Maybe<c10::ScalarType> type, Maybe<c10::Layout>,
                                Maybe<Device> device, Maybe<bool>) {
  c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(size, stride, &Memory::get(), CUDA,
                                           c10::dtype_or_default(type));
}

static torch::Library* library;

extern "C" {

void install() {
  c10::impl::device_guard_impl_registry[static_cast<size_t>(c10::kCUDA)] = new Guard;
  c10::SetAllocator(c10::kCUDA, &Memory::get());
  // PyTorch has made its own hooks by now, and keeps them for good. Ours have no members.
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
  library = new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, 0);
  library->impl("empty.memory_format", empty);
  library->impl("empty_strided", empty_strided);
}

void implement(const char* name) {
  // It may replace a kernel that PyTorch has for CUDA, of which PyTorch would warn.
  struct : c10::WarningHandler {
    void process(const c10::Warning&) override {}
  } silence;
  c10::WarningUtils::WarningHandlerGuard guard(&silence);
  library->impl(name, torch::CppFunction::makeFromBoxedFunction<&kernel>());
}

void add_generator(c10::GeneratorImpl* generator) {
  generators.emplace_back(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(generator));
}

void set_device_count(int count) { device_count = count; }
int get_device() { return device_in_use; }
void set_device(int index) { device_in_use = index; }
int is_poisoned() { return poisoned; }
void leave_error() { error_left = true; }

size_t allocated() { return Memory::get().allocated; }
size_t reserved() { return Memory::get().reserved; }
size_t capacity() { return CAPACITY; }
void empty_cache() { Memory::get().empty_cache(); }

int get_stream() { return Streams::get().current; }
void set_stream(int stream) { Streams::get().select(stream); }
void stall() { Streams::get().stall(); }
void finish(int stream) { Streams::get().finish(stream); }
void finish_all() { Streams::get().finish_all(); }

static std::vector<std::vector<Launch>*> graphs;
int begin_capture() {
  graphs.push_back(capturing = new std::vector<Launch>);
  return graphs.size() - 1;
}
void end_capture() { capturing = nullptr; }
int is_capturing() { return capturing != nullptr; }
void replay_graph(int graph) { replay(*graphs[graph]); }
}
