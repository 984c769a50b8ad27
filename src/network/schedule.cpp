#include "network/schedule.h"

#include <algorithm>
#include <utility>

#include "core/buffer.h"
#include "problem/activation.h"

namespace retrograd::network {
namespace {

using cpu::conv::kFloatBytes;

// Weights of this many floats no longer wait in the second-level cache for the next image.
constexpr Index kHeavyFilter = 131'072;

// The steps from the first that is ruled by its weights to the last.
cpu::Range steps_that_take_groups(const std::vector<Step>& steps) {
  cpu::Range range{std::ssize(steps), 0};
  for (Index i = 0; i < std::ssize(steps); ++i) {
    const auto* conv = std::get_if<Conv>(&steps[i].layer);
    if (conv == nullptr) continue;
    const Index activations = element_count(steps[i].shape) + element_count(steps[steps[i].inputs[0]].shape);
    if (element_count(conv->filter.shape()) >= std::max(activations, kHeavyFilter)) {
      range = {std::min(range.begin, i), i + 1};
    }
  }
  return range;
}

bool is_relu(const std::optional<Activation>& activation) {
  return activation && activation->kind == Activation::Kind::clip && activation->lower == 0;
}

class Scheduler {
 public:
  Scheduler(const std::vector<Step>& steps, const OperationOptions& options)
      : steps_(steps), states_(steps.size()), grouped_(steps_that_take_groups(steps)) {
    for (std::size_t i = 0; i < steps.size(); ++i) count_readers(steps[i], states_[i]);
    for (current_ = 0; current_ < std::ssize(steps); ++current_) forward(options);
    while (current_-- > 0) backward();
  }

  Program program() && { return std::move(program_); }

 private:
  struct State {
    Operations operations;
    bool is_differentiable = false;  // Whether it depends on an input that is.
    bool is_factor = false;          // Whether the backward pass reads its value.
    bool joins_a_relu = false;       // As a residual.
    // Slots.
    int value = 0;
    std::optional<int> record;
    std::optional<int> winners;
    // The gradient is the sum of these slots and of what is awaited, times the slope unless `is_complete`.
    std::vector<int> terms;
    int awaited = 0;
    bool is_complete = false;
  };

  void count_readers(const Step& step, State& state) {
    if (const auto* input = std::get_if<Input>(&step.layer))
      state.is_differentiable = input->gradient.has_value();
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      State& input = states_[step.inputs[i]];
      ++input.awaited;
      input.is_factor |= step.is<Multiply>() && states_[step.inputs[1 - i]].is_differentiable;
      state.is_differentiable |= input.is_differentiable;
    }
    if (step.residual) {
      State& residual = states_[*step.residual];
      ++residual.awaited;
      residual.joins_a_relu = is_relu(step.activation);
      state.is_differentiable |= residual.is_differentiable;
    }
  }

  void forward(OperationOptions options) {
    const Step& step = steps_[current_];
    State& state = states_[current_];
    if (const auto* input = std::get_if<Input>(&step.layer)) {
      state.value = add_slot(Home::source, step.shape, input->number);
      return;
    }
    std::vector<Shape> shapes;
    std::vector<int> sources;
    for (const int input : step.inputs) {
      shapes.push_back(steps_[input].shape);
      sources.push_back(states_[input].value);
    }
    if (!grouped_.holds(current_)) options.images = 1;
    options.is_input_differentiable = states_[step.inputs[0]].is_differentiable;
    options.has_sparse_input = is_relu(steps_[step.inputs[0]].activation);
    options.has_sparse_gradient = is_relu(step.activation) || (state.joins_a_relu && state.awaited == 1);
    state.operations = make_operations(step, shapes, options);
    state.value = step.output       ? add_slot(Home::target, step.shape, *step.output)
                  : state.is_factor ? add_to_tape(element_count(step.shape) * kFloatBytes, step.shape)
                                    : add_slot(Home::stage, step.shape);
    if (step.activation) state.record = add_record(record_bytes(step), state.is_differentiable);
    if (state.operations.winner_bytes > 0)
      state.winners = add_record(state.operations.winner_bytes, options.is_input_differentiable);
    emit(program_.forward,
         {.operation = std::move(state.operations.forward),
          .sources = std::move(sources),
          .target = state.value,
          .add = step.residual ? std::optional(states_[*step.residual].value) : std::nullopt,
          .bias = {step.bias.begin(), step.bias.end()},
          .activation = step.activation,
          .record = state.record,
          .winners = state.winners});
  }

  void backward() {
    const Step& step = steps_[current_];
    State& state = states_[current_];
    if (!state.is_differentiable) return;
    const int gradient = step.output ? add_slot(Home::source, step.shape, *step.output) : complete(current_);
    if (step.residual) pass_on(*step.residual, gradient);
    if (step.is<Concatenate>() && step.inputs.size() == 1 && step.scale.empty() && !step.output) {
      return pass_on(step.inputs[0], gradient);
    }
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      if (!states_[step.inputs[i]].is_differentiable) continue;
      Instruction instruction{std::move(state.operations.backward[i]), {gradient}, 0};
      if (step.is<Multiply>()) instruction.sources.push_back(states_[step.inputs[1 - i]].value);
      instruction.winners = state.winners;
      --states_[step.inputs[i]].awaited;
      contribute(step.inputs[i], std::move(instruction));
    }
  }

  void pass_on(int step, int gradient) {
    states_[step].terms.push_back(gradient);
    --states_[step].awaited;
  }

  // Emits an instruction that adds its sums to a step's gradient, which leaves that with a single term.
  void contribute(int number, Instruction instruction) {
    const Step& step = steps_[number];
    State& state = states_[number];
    for (const int term : std::exchange(state.terms, {})) {
      if (!instruction.add) {
        instruction.add = term;
        continue;
      }
      const int sum = add_slot(Home::stage, step.shape);
      emit(program_.backward, {make_copy(step.shape), {term}, sum, std::exchange(instruction.add, sum)});
    }
    state.is_complete = state.awaited == 0;
    const auto* input = std::get_if<Input>(&step.layer);
    instruction.target = state.is_complete && input != nullptr
                             ? add_slot(Home::target, step.shape, *input->gradient)
                             : add_slot(Home::stage, step.shape);
    if (state.is_complete) {
      instruction.activation = step.activation;
      instruction.record = state.record;
    }
    state.terms = {instruction.target};
    emit(program_.backward, std::move(instruction));
  }

  // Returns the slot with the gradient of a step's sums, once nothing is awaited.
  int complete(int number) {
    const Step& step = steps_[number];
    State& state = states_[number];
    if (state.terms.empty()) state.terms.push_back(add_slot(Home::zeros, step.shape));
    if (!state.is_complete && (state.terms.size() > 1 || step.activation || step.is<Input>())) {
      const int term = state.terms.back();
      state.terms.pop_back();
      contribute(number, {make_copy(step.shape), {term}, 0});
    }
    return state.terms.front();
  }

  static Index record_bytes(const Step& step) {
    const Index lanes = cpu::conv::Kernels(cpu::active_isa()).lanes;
    const Index channels = step.shape[1];
    const Index pixel = is_clamp(step.activation->kind) ? cpu::conv::bit_bytes_per_pixel(channels, lanes)
                                                        : round_up(channels, lanes) * kFloatBytes;
    return step.shape[2] * step.shape[3] * pixel;
  }

  void emit(Pass& pass, Instruction instruction) const {
    instruction.takes_group = grouped_.holds(current_);
    pass.instructions.push_back(std::move(instruction));
  }

  int add_slot(Home home, const Shape& shape, Index place = 0) {
    program_.slots.push_back({home, shape, element_count(shape) * kFloatBytes, place});
    return static_cast<int>(program_.slots.size()) - 1;
  }

  // The kernels always write their records. Those that nobody will read stay off the tape.
  int add_record(Index bytes, bool is_read) {
    if (is_read) return add_to_tape(bytes);
    program_.slots.push_back({Home::stage, {}, bytes});
    return static_cast<int>(program_.slots.size()) - 1;
  }

  int add_to_tape(Index bytes, const Shape& shape = {}) {
    const int slot = add_slot(Home::tape, shape, program_.tape_bytes);
    program_.slots[slot].bytes = bytes;
    program_.tape_bytes = checked_bytes(program_.tape_bytes + round_up(bytes, kCacheLine));
    return slot;
  }

  const std::vector<Step>& steps_;
  std::vector<State> states_;
  cpu::Range grouped_;
  int current_ = 0;
  Program program_;
};

}  // namespace

Program schedule(const std::vector<Step>& steps, const OperationOptions& options) {
  return Scheduler(steps, options).program();
}

}  // namespace retrograd::network
