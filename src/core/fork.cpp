#include "core/fork.h"

#include <pthread.h>

#include <atomic>
#include <fstream>
#include <sstream>
#include <string>

namespace retrograd {
namespace {

bool forked_without_exec() {
  // The kernel's flags for the task are the seventh field after the command, which is in parentheses.
  constexpr unsigned long kForkNoExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned long flags = 0;
  return fields >> flags && (flags & kForkNoExec) != 0;
}

std::atomic<bool> forked{[] {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return forked_without_exec();
}()};

}  // namespace

bool in_forked_child() { return forked; }

}  // namespace retrograd
