#include "network/run.h"

#include <atomic>
#include <exception>
#include <limits>
#include <utility>

#include "api/trace.h"
#include "core/parallel.h"
#include "core/text.h"
#include "problem/activation.h"

namespace retrograd::network {
namespace {

namespace conv = cpu::conv;

class OneThread final : public Executor {
 public:
  [[nodiscard]] int num_threads() const override { return 1; }
  void parallel_for(int count, const std::function<void(int)>& worker) override {
    for (int i = 0; i < count; ++i) worker(i);
  }
};

// The memory of a home, which holds each slot for all of `images`, one slot after the other.
struct Region {
  std::byte* data;
  Range images;
};

// Where the slots of some images are.
struct Frame {
  [[nodiscard]] std::byte* address(int number) const {
    const Slot& slot = program.slots[number];
    const Region region = slot.home == Home::tape    ? Region{batch.tape, {0, batch.images}}
                          : slot.home == Home::group ? group
                                                     : Region{stage, images};
    return region.data + slot.place * region.images.size() +
           (images.begin - region.images.begin) * slot.bytes;
  }

  [[nodiscard]] ConstView view(int number) const {
    const Slot& slot = program.slots[number];
    const Shape shape = with_batch(slot.shape, images.size());
    if (slot.home == Home::zeros) return zeros(shape);
    if (slot.home != Home::source && slot.home != Home::target) {
      return {address(number), DType::float32, shape, Layout::channels_last};
    }
    const ConstView& all = (slot.home == Home::source ? batch.sources : batch.targets)[slot.place];
    return {static_cast<const float*>(all.data()) + images.begin * all.strides()[0], shape, all.strides()};
  }

  const Program& program;
  const Batch& batch;
  Region group;
  std::byte* stage;
  Range images;
};

void set_activation(conv::Epilogue& epilogue, const Activation& activation, std::byte* record,
                    conv::Direction direction) {
  const bool forward = direction == conv::Direction::forward;
  if (!is_clamp(activation.kind)) {
    if (forward) epilogue.curve = activation.kind;
    epilogue.slopes = reinterpret_cast<float*>(record);
    return;
  }
  epilogue.leak = static_cast<float>(activation.slope);
  if (forward) {
    epilogue.clamp = conv::Clamp{static_cast<float>(activation.lower), static_cast<float>(activation.upper)};
    epilogue.active_bits = record;
  } else {
    epilogue.gate_bits = record;
  }
}

void run_stage(const Pass& pass, Stage stage, const Frame& frame, Executor* executor) {
  std::vector<ConstView> sources;
  for (const Instruction& instruction : stage) {
    sources.clear();
    for (const int slot : instruction.sources) sources.push_back(frame.view(slot));
    conv::Epilogue epilogue{.target = conv::Tensor(frame.view(instruction.target))};
    if (instruction.add) epilogue.add = conv::Tensor(frame.view(*instruction.add));
    if (!instruction.bias.empty()) epilogue.bias = instruction.bias.data();
    if (instruction.activation) {
      set_activation(epilogue, *instruction.activation, frame.address(*instruction.record), pass.direction);
    }
    std::byte* const winners = instruction.winners ? frame.address(*instruction.winners) : nullptr;
    traced(
        "Network",
        [&] {
          instruction.operation.run({sources, epilogue, winners, executor});
        },
        [&] { return describe(frame.program, pass, instruction); });
  }
}

// Each worker takes image after image through the stage, in memory of its own and without waiting.
void run_stage_by_images(const Pass& pass, Stage stage, const Frame& frame, const Team& team) {
  std::atomic<Index> next = frame.images.begin;
  std::vector<std::exception_ptr> errors(team.size());
  team.run(team.size(), 0, [&](Index worker, std::byte* /*scratch*/) {
    OneThread alone;
    Frame own = frame;
    own.stage += worker * pass.stage_bytes;
    try {
      for (Index image = next++; image < frame.images.end; image = next++) {
        own.images = {image, image + 1};
        run_stage(pass, stage, own, &alone);
      }
    } catch (...) {
      errors[worker] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace

Buffer<std::byte> Workspace::take(Index bytes) {
  // Never waits, so that a fork cannot leave the child with a lock that nobody will release.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock && kept_.size() >= bytes) return std::move(kept_);
  if (lock) kept_ = {};
  return Buffer<std::byte>(bytes);
}

void Workspace::give_back(Buffer<std::byte> memory) {
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) kept_ = std::move(memory);
}

ConstView zeros(const Shape& shape) {
  static constexpr float kZero = 0;
  return {&kZero, shape, Strides{0, 0, 0, 0}};
}

void run(const Program& program, const Pass& pass, const Batch& batch, Workspace& workspace,
         Executor* executor) {
  if (batch.images == 0) return;
  // Each kernel decides for itself whether it is worth sharing. Whole images always are.
  const Team team(executor, std::numeric_limits<double>::infinity());
  const Index group_size = std::min(batch.images, kLargestGroup);
  const Index group_bytes = pass.group_bytes * group_size;
  Buffer<std::byte> memory =
      workspace.take(group_bytes + pass.stage_bytes * std::min<Index>(team.size(), group_size));

  const std::vector<Stage> stages = pass.stages();
  for (Index i = 0; i < ceil_div(batch.images, group_size); ++i) {
    const Range group = piece(i, group_size, batch.images);
    const auto frame = [&](Range images) {
      return Frame{program, batch, {memory.data(), group}, memory.data() + group_bytes, images};
    };
    for (const Stage stage : stages) {
      // The images that cannot have a thread each share all the threads.
      const Index apart = stage.front().takes_group ? 0 : group.size() / team.size() * team.size();
      const Range together{group.begin + apart, group.end};
      if (apart > 0) run_stage_by_images(pass, stage, frame({group.begin, together.begin}), team);
      if (together.size() > 0) run_stage(pass, stage, frame(together), executor);
    }
  }
  workspace.give_back(std::move(memory));
}

std::string describe(const Program& program, const Pass& pass, const Instruction& instruction) {
  const bool forward = pass.direction == conv::Direction::forward;
  const auto& activation = instruction.activation;
  const Shape& shape = program.slots[instruction.target].shape;
  return concat(forward ? "forward " : "backward ", instruction.operation.name,
                instruction.bias.empty() ? "" : ", bias", instruction.add ? ", add" : "",
                activation ? concat(", ", to_string(activation->kind)) : "", " to ",
                Shape{shape[1], shape[2], shape[3]}, instruction.takes_group ? ", by groups" : "");
}

}  // namespace retrograd::network
