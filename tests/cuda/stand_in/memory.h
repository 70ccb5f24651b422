// Device memory, after PyTorch's CUDACachingAllocator: new memory is zeroed, and freed memory
// keeps its contents for the next tensor of its pool.
#pragma once
#include <c10/core/Allocator.h>
#include <sys/mman.h>

#include <map>
#include <mutex>

constexpr size_t MIB = 1 << 20, CAPACITY = 8192 * MIB;

inline thread_local c10::DeviceIndex device_in_use = 0;
inline thread_local bool in_kernel = false;  // where all memory passes for the host's

class Memory final : public c10::Allocator {
 public:
  size_t allocated = 0, reserved = 0;

  static Memory& get() {
    static auto* memory = new Memory;  // tensors may outlive static objects
    return *memory;
  }

  c10::DataPtr allocate(size_t size) override {
    void* start = size ? take(rounded(size, 512)) : nullptr;
    auto device = in_kernel ? c10::Device(c10::kCPU) : c10::Device(c10::kCUDA, device_in_use);
    return {start, start, [](void* start) { get().give_back(static_cast<char*>(start)); }, device};
  }

  void copy_data(void* to, const void* from, size_t size) const override { memcpy(to, from, size); }

  void empty_cache() {
    std::lock_guard lock(mutex_);
    std::erase_if(blocks_, [&](auto& entry) {
      auto& [start, block] = entry;
      if (block.used || block.size != block.segment_size) return false;
      munmap(start, block.size);
      reserved -= block.size;
      return true;
    });
  }

 private:
  struct Block {
    size_t size, segment_size;
    char* segment;
    bool small, used;
  };
  using Blocks = std::map<char*, Block>;
  Blocks blocks_;
  std::recursive_mutex mutex_;

  static size_t rounded(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

  char* take(size_t size) {
    std::lock_guard lock(mutex_);
    auto best = blocks_.end();
    for (auto at = blocks_.begin(); at != blocks_.end(); ++at) {
      const Block& block = at->second;
      bool fits = !block.used && block.small == (size <= MIB) && block.size >= size;
      if (fits && (best == blocks_.end() || block.size < best->second.size)) best = at;
    }
    auto& [start, block] = *(best == blocks_.end() ? new_segment(size) : best);
    if (block.size > size) {
      Block& rest = blocks_[start + size] = block;
      rest.size -= size;
    }
    block.size = size;
    block.used = true;
    allocated += size;
    return start;
  }

  Blocks::iterator new_segment(size_t wanted) {
    bool small = wanted <= MIB;
    size_t size = small ? 2 * MIB : wanted < 10 * MIB ? 20 * MIB : rounded(wanted, 2 * MIB);
    if (reserved + size > CAPACITY) empty_cache();
    void* mapped = MAP_FAILED;
    if (reserved + size <= CAPACITY)
      mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    TORCH_CHECK_WITH(OutOfMemoryError, mapped != MAP_FAILED,
                     "CUDA out of memory. Tried to allocate ", size / MIB, " MiB.");
    madvise(mapped, size, MADV_HUGEPAGE);  // page faults would be most of the tests' time
    reserved += size;
    auto* start = static_cast<char*>(mapped);
    return blocks_.emplace(start, Block{size, size, start, small, false}).first;
  }

  void give_back(char* start) {
    std::lock_guard lock(mutex_);
    auto at = blocks_.find(start);
    at->second.used = false;
    allocated -= at->second.size;
    merge_with_next(at);
    if (at != blocks_.begin()) merge_with_next(std::prev(at));
  }

  void merge_with_next(Blocks::iterator at) {
    auto next = std::next(at);
    if (next == blocks_.end() || at->second.segment != next->second.segment) return;
    if (at->second.used || next->second.used) return;
    at->second.size += next->second.size;
    blocks_.erase(next);
  }
};
