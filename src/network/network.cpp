// Network: it lists the layers that it is given, and takes them through the passes to a back end.
#include "retrograd/network.h"

#include <atomic>
#include <utility>

#include "core/text.h"
#include "network/layers/activation.h"
#include "network/layers/add.h"
#include "network/layers/average_pool.h"
#include "network/layers/batch_norm.h"
#include "network/layers/concatenate.h"
#include "network/layers/conv.h"
#include "network/layers/conv_transpose.h"
#include "network/layers/max_pool.h"
#include "network/layers/multiply.h"
#include "network/layers/resample.h"
#include "network/layers/reshape.h"
#include "network/prepared.h"

namespace retrograd {
namespace {
std::atomic<std::uint64_t> networks_made{0};
}  // namespace

struct Network::State {
  [[nodiscard]] std::vector<int> entries_of(const char* method, const std::vector<Value>& values) const {
    std::vector<int> numbers;
    for (const Value value : values) {
      if (value.network_ != id) Checker("Network").fail(method, " was given a value of another network");
      numbers.push_back(value.node_);
    }
    return numbers;
  }

  Value append(network::Entry entry) {
    entries.push_back(std::move(entry));
    return {id, static_cast<int>(entries.size()) - 1};
  }

  // A layer's `validate` checks what does not depend on the shapes of its inputs.
  template <class Kind>
  Value add(Kind layer, const std::vector<Value>& inputs) {
    const char* name = layer.name();
    if constexpr (requires { &Kind::validate; }) layer.validate(Checker(concat("Network.", name).c_str()));
    return append({network::make_layer(std::move(layer)), entries_of(name, inputs)});
  }

  [[nodiscard]] network::Graph build(const char* method, const std::vector<Shape>& input_shapes,
                                     const std::vector<Value>& outputs) const {
    if (input_shapes.size() != is_differentiable.size()) {
      Checker(concat("Network.", method).c_str())
          .fail("input_shapes has ", input_shapes.size(), " entries, but the network has ",
                is_differentiable.size(), " inputs");
    }
    return network::build(entries, input_shapes, entries_of(method, outputs));
  }

  std::uint64_t id = ++networks_made;
  std::vector<network::Entry> entries;
  std::vector<bool> is_differentiable;  // For each input.
};

Network::Network() : state_(std::make_unique<State>()) {}
Network::~Network() = default;

Network::Value Network::input(bool differentiable) {
  state_->is_differentiable.push_back(differentiable);
  return state_->append({});
}

Network::Value Network::conv(Value x, const ConstView& filter, const std::optional<ConstView>& bias,
                             const ConvOptions& options) {
  return state_->add(network::Conv{filter, bias, options, false}, {x});
}

Network::Value Network::conv_transpose(Value x, const ConstView& filter, const std::optional<ConstView>& bias,
                                       const ConvOptions& options, HeightWidth output_padding) {
  return state_->add(network::ConvTranspose{filter, bias, options, output_padding}, {x});
}

Network::Value Network::linear(Value x, const ConstView& weight, const std::optional<ConstView>& bias) {
  return state_->add(network::Conv{weight, bias, {}, true}, {x});
}

Network::Value Network::batch_norm(Value x, const BatchNormParameters& parameters,
                                   const std::optional<ConstView>& bias, double epsilon) {
  return state_->add(network::BatchNorm{parameters, bias, epsilon}, {x});
}

Network::Value Network::activation(Value x, const Activation& activation) {
  return state_->add(network::Activate{activation}, {x});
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
  return state_->add(network::AdaptiveAveragePool{size}, {x});
}

Network::Value Network::resample(Value x, const std::optional<HeightWidth>& size,
                                 const ResampleOptions& options) {
  return state_->add(network::Resample{size, options}, {x});
}

Shape Network::shape_of(Value value, const std::vector<Shape>& input_shapes) const {
  const network::Graph graph = state_->build("shape_of", input_shapes, {value});
  return graph.shape(graph.passes[network::kForward].outputs[0]);
}

PreparedNetwork Network::prepare(const std::vector<Shape>& input_shapes, const std::vector<Value>& outputs,
                                 ConvAlgorithm algorithm, Executor* executor,
                                 std::vector<PreparedNetwork> reuse) const {
  const Checker check("Network.prepare");
  check.known("algorithm", algorithm, ConvAlgorithm::winograd);
  if (outputs.empty()) check.fail("outputs is empty");
  network::Graph graph = state_->build("prepare", input_shapes, outputs);
  const network::Pass& forward = graph.passes[network::kForward];

  auto prepared = std::make_shared<PreparedNetwork::State>();
  prepared->input_shapes = input_shapes;
  for (const network::ValueId output : forward.outputs)
    prepared->output_shapes.push_back(graph.shape(output));
  std::vector<network::ValueId> wanted;
  for (std::size_t i = 0; i < input_shapes.size(); ++i) {
    if (!state_->is_differentiable[i]) continue;
    wanted.push_back(forward.inputs[i]);
    prepared->gradient_shapes.push_back(input_shapes[i]);
  }

  network::FilterStore filters(executor);
  for (const PreparedNetwork& earlier : reuse) filters.offer(earlier.state_->filters);
  reuse.clear();
  prepared->executable = network::bind(compile(std::move(graph), wanted, network::cpu_backend()),
                                       input_shapes.front()[0], algorithm, filters, executor);
  prepared->filters = std::move(filters).used();
  return PreparedNetwork(std::move(prepared));
}

}  // namespace retrograd
