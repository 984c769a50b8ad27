// What the operators need of a driver, and all that OpenCL and CUDA each have to provide. A Gpu owns what
// outlives a call: memory, compiled programs and index tables. A Queue is one stream of work on it.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "core/index.h"
#include "gpu/runtime/program.h"
#include "retrograd/device.h"

namespace retrograd::gpu {

// A kernel's buffer argument: a cl_mem and an offset into it, or a CUDA pointer and 0. It may be null.
struct Binding {
  void* handle = nullptr;
  Index offset = 0;
};

// The work that uses it may still be pending when it is destroyed.
class Memory {
 public:
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  virtual ~Memory() = default;

  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] virtual Binding binding() const = 0;
  // What views of it point at.
  [[nodiscard]] virtual void* address() const = 0;

 protected:
  explicit Memory(Index size) : size_(size) {}

 private:
  Index size_;
};

// A compiled Program.
class Module {
 public:
  virtual ~Module() = default;
};

// What the choice of a tile depends on.
struct Hardware {
  int compute_units;
  bool is_cpu = false;
};

class Gpu {
 public:
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  virtual ~Gpu() = default;

  [[nodiscard]] const DeviceInfo& info() const { return info_; }
  [[nodiscard]] const Hardware& hardware() const { return hardware_; }

  // Compiles a program the first time that it is asked for.
  const Module& module(const Program& program);

  // A constant copy on the device, which any queue may read at once. Tables depend only on shapes and
  // options, so they are kept, and a call that repeats copies nothing.
  std::shared_ptr<const Memory> table(std::span<const std::byte> contents);

  // For a DeviceBuffer or a plan.
  virtual std::shared_ptr<Memory> allocate(Index bytes) = 0;

  // With the offset in bytes. Nothing unless the bytes [address + low, address + high) are this GPU's.
  [[nodiscard]] virtual std::optional<Binding> find(const void* address, Index low, Index high) const = 0;

 protected:
  Gpu(DeviceInfo info, const Hardware& hardware) : info_(std::move(info)), hardware_(hardware) {}

 private:
  virtual std::unique_ptr<Module> compile(const Program& program) = 0;
  virtual std::shared_ptr<Memory> copy_of(std::span<const std::byte> contents) = 0;

  DeviceInfo info_;
  Hardware hardware_;
  std::mutex modules_mutex_;
  std::map<Program, std::unique_ptr<Module>> modules_;
  std::mutex tables_mutex_;
  std::map<std::string, std::shared_ptr<const Memory>, std::less<>> tables_;
  std::size_t table_bytes_ = 0;
};

// Every kernel takes some buffers and then one struct.
struct Launch {
  const Module& module;
  // Its place in kernel_names().
  int kernel;
  Index groups;
  int threads;
  std::span<const Binding> buffers;
  std::span<const std::byte> arguments;
};

class Queue {
 public:
  virtual ~Queue() = default;

  // Throws in a forked child, where no driver works.
  static Queue& of(const Device& device);

  [[nodiscard]] virtual Gpu& gpu() const = 0;

  // Throws if the stream is in no state to take an operator's work.
  virtual void check_usable() const {}

  // For work on this queue alone. Neither getting it nor dropping it waits, if the driver can help it.
  virtual std::shared_ptr<Memory> scratch(Index bytes) = 0;
  virtual void launch(const Launch& launch) = 0;

  // These three wait.
  virtual void write(const Memory& memory, Index offset, std::span<const std::byte> source) = 0;
  virtual void read(const Memory& memory, Index offset, std::span<std::byte> target) = 0;
  virtual void synchronize() = 0;
};

}  // namespace retrograd::gpu
