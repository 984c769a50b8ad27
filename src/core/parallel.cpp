#include "core/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <vector>

#include "core/float_mode.h"
#include "core/scratch.h"
#include "core/threads.h"

namespace retrograd {
namespace {

// Waking a worker and joining it costs a few microseconds.
constexpr double kNanosecondsPerWorker = 10'000;

// A worker starts on a run of neighbouring tasks, which share data, and then helps with the others' runs.
struct alignas(kCacheLine) Share {
  std::atomic<Index> next;
  Index end;
};

std::atomic<int> eager_teams{0};

}  // namespace

EagerTeams::EagerTeams() { ++eager_teams; }
EagerTeams::~EagerTeams() { --eager_teams; }

Team::Team(Executor* executor, double nanoseconds)
    : executor_(executor != nullptr ? executor : &default_executor()) {
  const double worthwhile = eager_teams > 0 ? kMaxThreads : nanoseconds / kNanosecondsPerWorker;
  if (worthwhile >= 2) {
    size_ =
        static_cast<int>(std::min<double>(worthwhile, std::clamp(executor_->num_threads(), 1, kMaxThreads)));
  }
}

void Team::run_throwing(Index tasks, const std::function<void(Index, int)>& task) const {
  std::vector<std::exception_ptr> errors(size_);
  const auto caught = [&](Index i, int worker) {
    try {
      task(i, worker);
    } catch (...) {
      errors[worker] = std::current_exception();
    }
  };
  run_erased(tasks, 0, &caught, [](const void* context, Index i, int worker, std::byte* /*scratch*/) {
    (*static_cast<decltype(&caught)>(context))(i, worker);
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

void Team::run_erased(Index tasks, Index scratch_bytes, const void* context, Call call) const {
  const int workers = static_cast<int>(std::min<Index>(size_, tasks));
  if (workers <= 1) {
    const Scratch scratch(tasks > 0 ? scratch_bytes : 0);
    for (Index task = 0; task < tasks; ++task) call(context, task, 0, scratch.data());
    return;
  }

  // Only a worker touches its own scratch, so that those pages lie near its core.
  const Index stride = round_up(scratch_bytes, kCacheLine);
  const Index shares_bytes = workers * Index{sizeof(Share)};
  const Scratch scratch(shares_bytes + workers * stride, workers);
  const auto share_of = [&](int worker) { return scratch.data<Share>() + worker; };
  const auto start_of = [&](int worker) {
    return tasks / workers * worker + tasks % workers * worker / workers;
  };
  for (int worker = 0; worker < workers; ++worker) {
    new (share_of(worker)) Share{start_of(worker), start_of(worker + 1)};
  }

  const FloatMode callers_mode = current_float_mode();
  Job job;
  const auto work = [&](int worker) {
    const ScopedFloatMode mode(callers_mode);
    std::byte* const memory = scratch.data() + shares_bytes + worker * stride;
    for (int step = 0; step < workers; ++step) {
      Share& share = *share_of((worker + step) % workers);
      const auto take = [&share] { return share.next.fetch_add(1, std::memory_order_relaxed); };
      for (Index task = take(); task < share.end; task = take()) {
        call(context, task, worker, memory);
        if (job.after_task) job.after_task();
      }
    }
  };
  job.work = std::cref(work);
  executor_->parallel_for(workers, std::ref(job));
}

}  // namespace retrograd
