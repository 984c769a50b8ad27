// What a kernel that was compiled for the host offers to the emulated driver.
#pragma once

namespace emulator {

struct Thread {
  unsigned group;
  unsigned number;
  void (*barrier)();
};

struct Entry {
  void (*run)(const Thread& thread, void* const* parameters);
  // Of each parameter, and then zeros.
  unsigned long sizes[16];
};

}  // namespace emulator
