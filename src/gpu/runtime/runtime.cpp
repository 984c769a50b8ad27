#include "gpu/runtime/runtime.h"

#include <string_view>

#include "gpu/runtime/library.h"

namespace retrograd::gpu {

const Module& Gpu::module(const Program& program) {
  const std::lock_guard lock(modules_mutex_);
  std::unique_ptr<Module>& module = modules_[program];
  if (!module) module = compile(program);
  return *module;
}

std::shared_ptr<const Memory> Gpu::table(std::span<const std::byte> contents) {
  // A network's tables come to some 100 KiB. Only a program whose shapes keep changing gets this far.
  constexpr std::size_t kMostBytes = std::size_t{16} << 20;
  constexpr std::size_t kMostTables = 4096;
  const std::string_view key(reinterpret_cast<const char*>(contents.data()), contents.size());
  const std::lock_guard lock(tables_mutex_);
  if (const auto known = tables_.find(key); known != tables_.end()) return known->second;
  if (table_bytes_ > kMostBytes || tables_.size() >= kMostTables) {
    tables_.clear();
    table_bytes_ = 0;
  }
  const auto added = tables_.emplace(key, copy_of(contents)).first;
  table_bytes_ += key.size();
  return added->second;
}

Queue& Queue::of(const Device& device) {
  refuse_forked_child();
  return *device.queue_;
}

}  // namespace retrograd::gpu
