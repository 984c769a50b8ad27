#include "network/fusion.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/element.h"

namespace retrograd::network {
namespace {

double element(const ConstView& vector, Index i) { return load_element(vector, i * vector.strides()[0]); }

void fold(const BatchNorm& norm, Step& step) {
  const auto& [mean, variance, scale] = norm.parameters;
  const Index channels = step.shape[1];
  step.scale.resize(channels, 1);
  step.bias.resize(channels, 0);
  for (Index c = 0; c < channels; ++c) {
    const double factor = element(scale, c) / std::sqrt(element(variance, c) + norm.epsilon);
    step.scale[c] *= factor;
    step.bias[c] = (step.bias[c] - element(mean, c)) * factor + (norm.bias ? element(*norm.bias, c) : 0);
  }
}

class Fuser {
 public:
  Fuser(const std::vector<Node>& nodes, const Shapes& shapes, const std::vector<int>& outputs)
      : shapes_(shapes), readers_(nodes.size()), step_of_(nodes.size()) {
    for (const int output : outputs) ++readers_[output];
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      for (const int input : nodes[i].inputs) readers_[input] += shapes[i] ? 1 : 0;
    }
    for (int i = 0; i < std::ssize(nodes); ++i) {
      if (shapes[i]) step_of_[i] = place(nodes[i], image_of(i));
    }
    for (int i = 0; i < std::ssize(outputs); ++i) steps_[copy(step_of_[outputs[i]])].output = i;
  }

  std::vector<Step> steps() && { return std::move(steps_); }

 private:
  // Returns the step whose value is now the node's.
  int place(const Node& node, const Shape& shape) {
    const Layer& layer = node.layer;
    if (const auto* norm = std::get_if<BatchNorm>(&layer)) {
      const int step = join(node.inputs[0], [](const Step& each) {
        return (each.is<Conv>() || each.is<Concatenate>()) && !each.residual && !each.activation;
      });
      fold(*norm, steps_[step]);
      return step;
    }
    if (std::holds_alternative<Add>(layer)) {
      // The residual must be ready when the sum's step runs.
      const auto [earlier, later] = std::minmax(node.inputs[0], node.inputs[1],
                                                [&](int a, int b) { return step_of_[a] < step_of_[b]; });
      const int step = join(later, [](const Step& each) { return !each.residual && !each.activation; });
      steps_[step].residual = step_of_[earlier];
      return step;
    }
    if (const auto* activation = std::get_if<Activation>(&layer)) {
      const int step = join(node.inputs[0], [](const Step& each) { return !each.activation; });
      steps_[step].activation = *activation;
      return step;
    }
    if (std::holds_alternative<Flatten>(layer) && image_of(node.inputs[0]) == shape) {
      return join(node.inputs[0], [](const Step& /*each*/) { return true; });
    }
    return start(node, shape);
  }

  // The node's own step if it is open and nothing else needs its present value, and otherwise a copy.
  template <class IsOpen>
  int join(int node, const IsOpen& is_open) {
    const Step& step = steps_[step_of_[node]];
    const bool joins = readers_[node] == 1 && !step.is<Input>() && !step.is<Flatten>() && is_open(step);
    return joins ? step_of_[node] : copy(step_of_[node]);
  }

  int start(const Node& node, const Shape& shape) {
    Step step{node.layer, {}, shape};
    // The others need channels last, which a caller's input may not be.
    const bool reads_any_layout = step.is<Conv>() || step.is<Concatenate>() || step.is<Flatten>();
    for (const int input : node.inputs) {
      const int source = step_of_[input];
      step.inputs.push_back(steps_[source].is<Input>() && !reads_any_layout ? copy(source) : source);
    }
    if (step.is<Multiply>() && image_of(node.inputs[0]) != shape) std::swap(step.inputs[0], step.inputs[1]);
    if (const auto* conv = std::get_if<Conv>(&node.layer); conv != nullptr && conv->bias) {
      for (Index c = 0; c < shape[1]; ++c) step.bias.push_back(element(*conv->bias, c));
    }
    return append(std::move(step));
  }

  int copy(int step) { return append({Concatenate{}, {step}, steps_[step].shape}); }

  int append(Step step) {
    steps_.push_back(std::move(step));
    return static_cast<int>(steps_.size()) - 1;
  }

  [[nodiscard]] Shape image_of(int node) const { return with_batch(as_image(*shapes_[node]), 1); }

  const Shapes& shapes_;
  std::vector<int> readers_;
  std::vector<int> step_of_;
  std::vector<Step> steps_;
};

}  // namespace

std::vector<Step> fuse(const std::vector<Node>& nodes, const Shapes& shapes,
                       const std::vector<int>& outputs) {
  return Fuser(nodes, shapes, outputs).steps();
}

}  // namespace retrograd::network
