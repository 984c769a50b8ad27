#include "grid.h"

#include <ucontext.h>

#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>

namespace emulator {
namespace {

struct Fiber {
  ucontext_t context;
  std::array<std::byte, 64 << 10> stack;
};

// The driver runs one grid at a time.
std::array<Fiber, 1024> fibers;
ucontext_t scheduler;
const Entry* kernel;
void* const* arguments;
Thread current;
unsigned waiting;

void barrier() {
  ++waiting;
  swapcontext(&fibers[current.number].context, &scheduler);
}

void start() { kernel->run(current, arguments); }

void prepare(Fiber& fiber) {
  getcontext(&fiber.context);
  fiber.context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_flags = 0, .ss_size = fiber.stack.size()};
  fiber.context.uc_link = &scheduler;
  makecontext(&fiber.context, start, 0);
}

}  // namespace

void run_grid(const Entry& entry, unsigned groups, unsigned threads, void* const* parameters) {
  kernel = &entry;
  arguments = parameters;
  current.barrier = barrier;
  for (current.group = 0; current.group < groups; ++current.group) {
    for (unsigned thread = 0; thread < threads; ++thread) prepare(fibers.at(thread));
    do {
      waiting = 0;
      for (current.number = 0; current.number < threads; ++current.number) {
        swapcontext(&scheduler, &fibers[current.number].context);
      }
    } while (waiting == threads);
    if (waiting != 0) {
      std::fputs("emulator: only some of a group's threads reached a barrier\n", stderr);
      std::abort();
    }
  }
}

}  // namespace emulator
