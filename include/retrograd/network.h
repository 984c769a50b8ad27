// A network with frozen weights, differentiated with respect to its inputs.
//
//   retrograd::Network network;
//   auto y = network.conv(network.input(), filter, bias, {.padding = retrograd::Padding::same()});
//   y = network.activation(y, retrograd::Activation::relu());
//   const auto prepared = network.prepare({image.shape()}, {y});
//   const retrograd::Tape tape = prepared.forward({image}, {features});
//   tape.backward({dy}, {dx});
//
// Values are float32, and N x C x H x W or N x C. A null executor is the default one.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "retrograd/activation.h"
#include "retrograd/batch_norm.h"
#include "retrograd/conv.h"
#include "retrograd/executor.h"
#include "retrograd/export.h"
#include "retrograd/pool.h"
#include "retrograd/resample.h"
#include "retrograd/view.h"

namespace retrograd {

/// What one forward pass left for the backward pass: a bit for each ReLU, a byte for each maximum, and
/// values only for smooth activations and products. It is immutable and cheap to copy.
class RETROGRAD_API Tape {
 public:
  // No moves, so that a tape is never empty.
  Tape(const Tape&) = default;
  Tape& operator=(const Tape&) = default;
  ~Tape() = default;

  /// Takes a gradient for each output, where none counts as zeros, and writes one for each differentiable
  /// input. It may be called any number of times, and from many threads at once.
  void backward(const std::vector<std::optional<ConstView>>& output_gradients,
                const std::vector<View>& input_gradients, Executor* executor = nullptr) const;

  [[nodiscard]] std::int64_t bytes() const;

 private:
  friend class PreparedNetwork;
  struct State;
  explicit Tape(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

/// Holds its own packed copy of the weights. It is immutable, cheap to copy, and may be run from many threads
/// at once.
class RETROGRAD_API PreparedNetwork {
 public:
  PreparedNetwork(const PreparedNetwork&) = default;
  PreparedNetwork& operator=(const PreparedNetwork&) = default;
  ~PreparedNetwork() = default;

  /// The views may have any strides. Their batch size may differ from the one that was prepared for.
  Tape forward(const std::vector<ConstView>& inputs, const std::vector<View>& outputs,
               Executor* executor = nullptr) const;

  [[nodiscard]] const std::vector<Shape>& input_shapes() const;
  [[nodiscard]] const std::vector<Shape>& output_shapes() const;
  /// Those of the differentiable inputs.
  [[nodiscard]] const std::vector<Shape>& gradient_shapes() const;

  /// A line for each fused kernel of the two passes, for people. Its wording may change.
  [[nodiscard]] std::string describe() const;

 private:
  friend class Network;
  friend class Tape;
  struct State;
  explicit PreparedNetwork(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

/// A graph of layers, free of any input shape. Weights may have any type and strides. The graph only refers
/// to them, so they must be alive whenever prepare() is called.
class RETROGRAD_API Network {
 public:
  /// The result of a layer.
  class Value {
   private:
    friend class Network;
    Value(std::uint64_t network, int node) : network_(network), node_(node) {}
    std::uint64_t network_;
    int node_;
  };

  Network();
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  ~Network();

  /// Inputs count in the order of these calls. What depends on no differentiable input has no backward pass.
  Value input(bool differentiable = true);

  /// `options.dy_scale` is not allowed. An algorithm here overrides the one given to prepare().
  Value conv(Value x, const ConstView& filter, const std::optional<ConstView>& bias = {},
             const ConvOptions& options = {});
  /// The input gradient of the convolution with this filter, C_in x C_out / groups x KH x KW, and these
  /// options. `output_padding`, which is below the stride, adds rows and columns at the end. The algorithm is
  /// direct.
  Value conv_transpose(Value x, const ConstView& filter, const std::optional<ConstView>& bias = {},
                       const ConvOptions& options = {}, HeightWidth output_padding = {0, 0});
  /// x is N x C, and `weight` is C_out x C.
  Value linear(Value x, const ConstView& weight, const std::optional<ConstView>& bias = {});
  /// Each parameter has one axis, with a value per channel.
  Value batch_norm(Value x, const BatchNormParameters& parameters, const std::optional<ConstView>& bias = {},
                   double epsilon = 1e-5);
  Value activation(Value x, const Activation& activation);

  /// The two share a shape.
  Value add(Value a, Value b);
  /// The two share a shape, or one is N x C x 1 x 1.
  Value multiply(Value a, Value b);
  /// Along the channels.
  Value concatenate(const std::vector<Value>& parts);
  /// N x C x H x W to N x CHW, in that order.
  Value flatten(Value x);

  /// A window has at most 256 elements.
  Value max_pool(Value x, const PoolOptions& options);
  Value average_pool(Value x, const PoolOptions& options);
  Value adaptive_average_pool(Value x, HeightWidth size);
  /// On the last two axes. Without a `size`, it is the input's times `options.scales`, rounded down.
  Value resample(Value x, const std::optional<HeightWidth>& size, const ResampleOptions& options = {});

  /// The shape that `value` has for these inputs.
  [[nodiscard]] Shape shape_of(Value value, const std::vector<Shape>& input_shapes) const;

  /// Fuses the layers that `outputs` need, and packs their weights. With ConvAlgorithm::winograd, layers to
  /// which it does not apply are direct.
  ///
  /// A filter that one of `reuse` holds, with the same values and packing, is shared and not packed again.
  /// Where `reuse` has the last copy of a network, and no tape of it is left, its memory serves for the other
  /// filters.
  [[nodiscard]] PreparedNetwork prepare(const std::vector<Shape>& input_shapes,
                                        const std::vector<Value>& outputs,
                                        ConvAlgorithm algorithm = ConvAlgorithm::automatic,
                                        Executor* executor = nullptr,
                                        std::vector<PreparedNetwork> reuse = {}) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A hash of the tensors' types, shapes, strides and values, at the speed of memory: it tells whether weights
/// have changed since a network was prepared. It may differ between releases.
RETROGRAD_API std::uint64_t fingerprint(const std::vector<ConstView>& tensors, Executor* executor = nullptr);

}  // namespace retrograd
