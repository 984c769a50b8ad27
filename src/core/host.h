// What the operating system says about this process.
#pragma once

#include <optional>
#include <string>

namespace retrograd {

// The cores in the affinity mask, or fewer under a CPU quota.
int usable_cores();

// The tightest quota, in whole cores, on the control groups that `membership` (the text of
// /proc/self/cgroup) names below `root`, or on their ancestors. Reads version 1 and version 2.
std::optional<int> cpu_quota(const std::string& root, const std::string& membership);

}  // namespace retrograd
