// libgomp hangs in a forked child whose parent had started its pool, whoever started it. A child cannot tell
// whether that happened, so it stays away from OpenMP.
#pragma once

namespace retrograd {

// Whether this process is a copy of its parent. The fork may have come before this code was loaded.
bool in_forked_child();

}  // namespace retrograd
