// The C API lends none of TensorFlow's threads, but the user's limit on them should hold for ours too.
#pragma once

#include <atomic>

#include "compat/plugin/tensorflow_api.h"

namespace retrograd::tf::plugin {

// One for each kernel. Many threads may use it at once.
class ThreadLimit {
 public:
  // The session's intra_op_parallelism_threads, else TF_NUM_INTRAOP_THREADS, else the largest int. Where a
  // call cannot see its session, the last session that any call saw stands in.
  int in(Context* context);

 private:
  // 0 until a call has seen the session.
  std::atomic<int> limit_ = 0;
};

}  // namespace retrograd::tf::plugin
