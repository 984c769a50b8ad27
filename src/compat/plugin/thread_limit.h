// The C API lends none of TensorFlow's threads, but the user's limit on them should hold for ours too.
#pragma once

#include "compat/plugin/tensorflow_api.h"

namespace retrograd::tf::plugin {

// The session's intra_op_parallelism_threads, else TF_NUM_INTRAOP_THREADS, else the largest int.
int thread_limit(Context* context);

}  // namespace retrograd::tf::plugin
