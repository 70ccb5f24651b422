// Streams. All work is done at once, but what a stream writes after `torch.cuda._sleep` is hidden
// from the other streams until one of them, or the host, waits for it. A GPU may do the same.
#pragma once
#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "memory.h"

class Streams {
 public:
  long current = 0;

  static Streams& get() {
    static auto* streams = new Streams;
    return *streams;
  }

  void stall() { stalled_[current]; }

  void before_writing(const c10::Storage& storage) {
    auto found = stalled_.find(current);
    if (found == stalled_.end() || storage.nbytes() > MOST_HIDDEN) return;
    for (const Write& write : found->second)
      if (write.storage._unsafe_get_target() == storage.unsafeGetStorageImpl()) return;
    auto* bytes = static_cast<const char*>(storage.data());
    found->second.push_back({storage.getWeakStorageImpl(), {bytes, bytes + storage.nbytes()}});
  }

  void select(long stream) {
    exchange(current);
    exchange(current = stream);
  }

  void finish(long stream) {
    if (stream != current) exchange(stream);
    stalled_.erase(stream);
  }

  void finish_all() {
    while (!stalled_.empty()) finish(stalled_.begin()->first);
  }

 private:
  static constexpr size_t MOST_HIDDEN = 16 * MIB;
  struct Write {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    std::vector<char> other;  // the old contents while its stream is current, and else the new
  };
  std::map<long, std::vector<Write>> stalled_;

  void exchange(long stream) {
    auto found = stalled_.find(stream);
    if (found == stalled_.end()) return;
    for (Write& write : found->second) {
      auto storage = write.storage.lock();
      if (storage && storage->nbytes() == write.other.size())
        std::ranges::swap_ranges(write.other, std::span(static_cast<char*>(storage->mutable_data()),
                                                        write.other.size()));
    }
  }
};
