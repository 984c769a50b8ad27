// Executes a pass of a program on a batch.
#pragma once

#include <mutex>

#include "core/buffer.h"
#include "network/program.h"

namespace retrograd::network {

// Keeps the working memory of the last pass for the next, which saves a page fault on every 4 KiB of it.
class Workspace {
 public:
  Buffer<std::byte> take(Index bytes);
  void give_back(Buffer<std::byte> memory);

 private:
  std::mutex mutex_;
  Buffer<std::byte> kept_;
};

// The views have four axes.
struct Batch {
  Index images;
  std::vector<ConstView> sources;
  std::vector<ConstView> targets;
  std::byte* tape;
};

// Zeros of any shape.
ConstView zeros(const Shape& shape);

void run(const Program& program, const Pass& pass, const Batch& batch, Workspace& workspace,
         Executor* executor);

std::string describe(const Program& program, const Pass& pass, const Instruction& instruction);

}  // namespace retrograd::network
