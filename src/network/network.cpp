// The public classes: they check their arguments, and hand the work to the rest of this folder.
#include "retrograd/network.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/checker.h"
#include "network/memory.h"
#include "network/run.h"
#include "network/schedule.h"

namespace retrograd {

using network::with_batch;

namespace {
std::atomic<std::uint64_t> networks_made{0};
}  // namespace

struct Network::State {
  int node_of(const char* method, Value value) const {
    if (value.network_ != id) Checker("Network").fail(method, " was given a value of another network");
    return value.node_;
  }

  Value add(network::Layer layer, const std::vector<Value>& values) {
    network::Node node{network::validate_layer(std::move(layer)), {}};
    for (const Value value : values) node.inputs.push_back(node_of(name_of(node.layer), value));
    nodes.push_back(std::move(node));
    return {id, static_cast<int>(nodes.size()) - 1};
  }

  [[nodiscard]] network::Shapes shapes(const Checker& check, const std::vector<Shape>& input_shapes,
                                       const std::vector<int>& wanted) const {
    if (std::ssize(input_shapes) != inputs) {
      check.fail("input_shapes has ", input_shapes.size(), " entries, but the network has ", inputs,
                 " inputs");
    }
    return network::infer_shapes(nodes, input_shapes, wanted);
  }

  std::uint64_t id = ++networks_made;
  std::vector<network::Node> nodes;
  int inputs = 0;
  std::vector<int> differentiable;  // The numbers of those inputs.
};

struct PreparedNetwork::State {
  std::vector<Shape> input_shapes;
  std::vector<Shape> output_shapes;
  std::vector<Shape> gradient_shapes;
  network::Program program;
  network::Filters filters;
  mutable network::Workspace workspace;
};

struct Tape::State {
  std::shared_ptr<const PreparedNetwork::State> network;
  Index images;
  Buffer<std::byte> records;
};

namespace {

// One list of a call's views.
class ViewList {
 public:
  template <class Views>
  ViewList(const Checker& check, const char* name, const Views& views, const std::vector<Shape>& shapes,
           Index images)
      : name_(name) {
    if (views.size() != shapes.size()) {
      check.fail(name, " has ", views.size(), " entries, but the network needs ", shapes.size());
    }
    for (std::size_t i = 0; i < views.size(); ++i) {
      const std::string label = label_of(i);
      const Argument view(label.c_str(), views[i]);
      const Shape shape = with_batch(shapes[i], images);
      check.view(view);
      if (view && view->dtype() != DType::float32) {
        check.fail<InvalidType>(label, " is ", view->dtype(), ", but must be float32");
      }
      if (view && view->shape() != shape) check.fail(label, " is ", view->shape(), ", but must be ", shape);
      views_.push_back(view ? ConstView(view->data(), DType::float32, network::as_image(shape),
                                        network::as_image(view->strides()))
                            : network::zeros(network::as_image(shape)));
    }
  }

  // These views overlap neither each other nor `sources`.
  void check_as_targets(const Checker& check, const ViewList& sources) const {
    for (std::size_t i = 0; i < views_.size(); ++i) {
      const auto check_apart = [&](const ViewList& list, std::size_t j) {
        check.output({label_of(i).c_str(), views_[i]}, {{list.label_of(j).c_str(), list.views_[j]}});
      };
      for (std::size_t j = 0; j < sources.views_.size(); ++j) check_apart(sources, j);
      for (std::size_t j = 0; j < i; ++j) check_apart(*this, j);
    }
  }

  [[nodiscard]] const std::vector<ConstView>& views() const { return views_; }

 private:
  [[nodiscard]] std::string label_of(std::size_t i) const { return name_ + "[" + std::to_string(i) + "]"; }

  std::string name_;
  std::vector<ConstView> views_;
};

}  // namespace

Network::Network() : state_(std::make_unique<State>()) {}
Network::~Network() = default;

Network::Value Network::input(bool differentiable) {
  const auto gradient = static_cast<int>(state_->differentiable.size());
  const Value value = state_->add(
      network::Input{state_->inputs, differentiable ? std::optional(gradient) : std::nullopt}, {});
  if (differentiable) state_->differentiable.push_back(state_->inputs);
  ++state_->inputs;
  return value;
}

Network::Value Network::conv(Value x, const ConstView& filter, const std::optional<ConstView>& bias,
                             const ConvOptions& options) {
  return state_->add(network::Conv{filter, bias, options, false}, {x});
}

Network::Value Network::linear(Value x, const ConstView& weight, const std::optional<ConstView>& bias) {
  return state_->add(network::Conv{weight, bias, {}, true}, {x});
}

Network::Value Network::batch_norm(Value x, const BatchNormParameters& parameters,
                                   const std::optional<ConstView>& bias, double epsilon) {
  return state_->add(network::BatchNorm{parameters, bias, epsilon}, {x});
}

Network::Value Network::activation(Value x, const Activation& activation) {
  return state_->add(activation, {x});
}

Network::Value Network::add(Value a, Value b) { return state_->add(network::Add{}, {a, b}); }
Network::Value Network::multiply(Value a, Value b) { return state_->add(network::Multiply{}, {a, b}); }
Network::Value Network::flatten(Value x) { return state_->add(network::Flatten{}, {x}); }

Network::Value Network::concatenate(const std::vector<Value>& parts) {
  if (parts.empty()) Checker("Network.concatenate").fail("parts is empty");
  return state_->add(network::Concatenate{}, parts);
}

Network::Value Network::max_pool(Value x, const PoolOptions& options) {
  return state_->add(network::MaxPool{options}, {x});
}

Network::Value Network::average_pool(Value x, const PoolOptions& options) {
  return state_->add(network::AveragePool{options}, {x});
}

Network::Value Network::adaptive_average_pool(Value x, HeightWidth size) {
  return state_->add(network::AdaptivePool{size}, {x});
}

Network::Value Network::resample(Value x, const std::optional<HeightWidth>& size,
                                 const ResampleOptions& options) {
  return state_->add(network::Resample{size, options}, {x});
}

Shape Network::shape_of(Value value, const std::vector<Shape>& input_shapes) const {
  const int node = state_->node_of("shape_of", value);
  return *state_->shapes(Checker("Network.shape_of"), input_shapes, {node})[node];
}

PreparedNetwork Network::prepare(const std::vector<Shape>& input_shapes, const std::vector<Value>& outputs,
                                 ConvAlgorithm algorithm, Executor* executor,
                                 std::vector<PreparedNetwork> reuse) const {
  const Checker check("Network.prepare");
  check.known("algorithm", algorithm, ConvAlgorithm::winograd);
  if (outputs.empty()) check.fail("outputs is empty");
  std::vector<int> wanted;
  for (const Value output : outputs) wanted.push_back(state_->node_of("prepare", output));
  const network::Shapes shapes = state_->shapes(check, input_shapes, wanted);

  auto prepared = std::make_shared<PreparedNetwork::State>();
  prepared->input_shapes = input_shapes;
  for (const int node : wanted) prepared->output_shapes.push_back(*shapes[node]);
  for (const int input : state_->differentiable) prepared->gradient_shapes.push_back(input_shapes[input]);
  network::FilterStore filters(executor);
  for (const PreparedNetwork& earlier : reuse) filters.offer(earlier.state_->filters);
  reuse.clear();
  const Index group = std::clamp<Index>(input_shapes.front()[0], 1, network::kLargestGroup);
  network::Program& program = prepared->program;
  program = network::schedule(fuse(state_->nodes, shapes, wanted), {group, algorithm, executor, &filters});
  prepared->filters = std::move(filters).used();
  place_slots(program.forward, program.slots);
  place_slots(program.backward, program.slots);
  return PreparedNetwork(std::move(prepared));
}

Tape PreparedNetwork::forward(const std::vector<ConstView>& inputs, const std::vector<View>& outputs,
                              Executor* executor) const {
  const Checker check("Network.forward");
  const Index images = inputs.empty() ? 0 : inputs.front().shape()[0];
  const ViewList sources(check, "inputs", inputs, state_->input_shapes, images);
  const ViewList targets(check, "outputs", outputs, state_->output_shapes, images);
  targets.check_as_targets(check, sources);

  const network::Program& program = state_->program;
  auto tape = std::make_shared<const Tape::State>(
      Tape::State{state_, images, Buffer<std::byte>(network::checked_bytes(program.tape_bytes, images))});
  run(program, program.forward, {images, sources.views(), targets.views(), tape->records.data()},
      state_->workspace, executor);
  return Tape(std::move(tape));
}

const std::vector<Shape>& PreparedNetwork::input_shapes() const { return state_->input_shapes; }
const std::vector<Shape>& PreparedNetwork::gradient_shapes() const { return state_->gradient_shapes; }
const std::vector<Shape>& PreparedNetwork::output_shapes() const { return state_->output_shapes; }

std::string PreparedNetwork::describe() const {
  const network::Program& program = state_->program;
  std::string text;
  for (const network::Pass* pass : {&program.forward, &program.backward}) {
    for (const auto& instruction : pass->instructions)
      text += network::describe(program, *pass, instruction) + "\n";
  }
  return text;
}

void Tape::backward(const std::vector<std::optional<ConstView>>& output_gradients,
                    const std::vector<View>& input_gradients, Executor* executor) const {
  const Checker check("Network.backward");
  const PreparedNetwork::State& prepared = *state_->network;
  const Index images = state_->images;
  const ViewList sources(check, "output_gradients", output_gradients, prepared.output_shapes, images);
  const ViewList targets(check, "input_gradients", input_gradients, prepared.gradient_shapes, images);
  targets.check_as_targets(check, sources);
  run(prepared.program, prepared.program.backward,
      {images, sources.views(), targets.views(), state_->records.data()}, prepared.workspace, executor);
}

std::int64_t Tape::bytes() const { return state_->records.size(); }

}  // namespace retrograd
