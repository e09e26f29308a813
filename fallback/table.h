#pragma once

#include <c10/util/SmallVector.h>
#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <memory>

namespace dpcpp {

// Entries found by an address. Most calls have two or three, but `cat` may have thousands.
template <typename Entry>
class Table {
 public:
  Entry* find(const void* key) {
    if (index_) {
      const auto found = index_->find(key);
      return found == index_->end() ? nullptr : &entries_[found->second];
    }
    const auto found = std::find(keys_.begin(), keys_.end(), key);
    return found == keys_.end() ? nullptr : &entries_[found - keys_.begin()];
  }

  Entry& add(const void* key, Entry entry) {
    keys_.push_back(key);
    if (keys_.size() > kSearched) {
      if (!index_) index_ = std::make_unique<Index>();
      for (size_t i = index_->size(); i < keys_.size(); ++i) index_->emplace(keys_[i], i);
    }
    return entries_.emplace_back(std::move(entry));
  }

  auto begin() { return entries_.begin(); }
  auto end() { return entries_.end(); }

 private:
  using Index = ska::flat_hash_map<const void*, size_t>;
  static constexpr size_t kSearched = 32;
  c10::SmallVector<const void*, 8> keys_;
  c10::SmallVector<Entry, 8> entries_;
  std::unique_ptr<Index> index_;
};

}  // namespace dpcpp
