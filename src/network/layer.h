// A layer is a plain struct in a file of its own, in layers/. Its fields are its options, and its member
// functions are its rules. It must have `name` and `results`, and has those of the other rules that apply.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "network/graph.h"

namespace retrograd::network {

using Shapes = std::vector<Shape>;
using Types = std::vector<Type>;

// x * scale + shift, with one of each per channel. An empty list does nothing.
struct Affine {
  [[nodiscard]] Affine then(Affine next) const {
    for (std::size_t c = 0; c < shift.size(); ++c) next.shift[c] += shift[c] * next.scale[c];
    for (std::size_t c = 0; c < scale.size(); ++c) next.scale[c] *= scale[c];
    return next;
  }

  std::vector<double> scale = {};
  std::vector<double> shift = {};
};

// Where the elements of a tensor lie in some memory. Both count elements.
struct Strided {
  Strides strides;
  Index offset = 0;
};

// What a backward rule works with.
struct Backward {
  [[nodiscard]] Shape input_shape() const { return graph.shape(node.inputs[input]); }
  // Appends a node to the backward pass.
  template <class Kind>
  ValueId add(Kind kind, std::vector<ValueId> inputs) const;

  Graph& graph;
  const Node& node;   // Of the forward pass.
  std::size_t input;  // Whose gradient is wanted.
  ValueId dy;
};

class Rules {
 public:
  Rules() = default;
  Rules(const Rules&) = delete;
  Rules& operator=(const Rules&) = delete;
  virtual ~Rules() = default;

  [[nodiscard]] virtual const char* name() const = 0;
  // The shape rule: the type of its tensor, and then of each record that it keeps for the backward pass.
  [[nodiscard]] virtual Types results(const Checker& check, const Shapes& inputs) const = 0;
  // The backward rule. Whatever the new nodes read of the forward pass goes on the tape.
  [[nodiscard]] virtual ValueId gradient(const Backward& backward) const = 0;

  // For a layer that only scales and shifts each channel.
  [[nodiscard]] virtual std::optional<Affine> affine() const = 0;
  // For a layer that can scale and shift its result at no cost. Otherwise null.
  [[nodiscard]] virtual Layer followed_by(const Affine& next) const = 0;
  // For a layer that is only a store: the one that does its work to the input with that position.
  [[nodiscard]] virtual std::optional<Store> store(const Node& node, std::size_t input) const = 0;

  // A view has no kernel. `view` gives its place in its input's memory, unless no strides can express it.
  [[nodiscard]] virtual bool is_view() const = 0;
  [[nodiscard]] virtual std::optional<Strided> view(const Shape& from, const Strided& input) const = 0;

  // How many weights it reads for each image.
  [[nodiscard]] virtual Index weights() const = 0;
};

template <class Kind>
class RulesOf final : public Rules {
 public:
  explicit RulesOf(Kind kind) : kind_(std::move(kind)) {}
  [[nodiscard]] const Kind& kind() const { return kind_; }

  [[nodiscard]] const char* name() const override { return kind_.name(); }
  [[nodiscard]] Types results(const Checker& check, const Shapes& inputs) const override {
    return kind_.results(check, inputs);
  }
  [[nodiscard]] ValueId gradient(const Backward& backward) const override {
    if constexpr (requires { &Kind::gradient; }) return kind_.gradient(backward);
    throw std::logic_error(std::string(name()) + " has no backward rule");
  }
  [[nodiscard]] std::optional<Affine> affine() const override {
    if constexpr (requires { kind_.affine(); }) return kind_.affine();
    return std::nullopt;
  }
  [[nodiscard]] Layer followed_by([[maybe_unused]] const Affine& next) const override {
    if constexpr (requires { &Kind::followed_by; }) return std::make_shared<RulesOf>(kind_.followed_by(next));
    return nullptr;
  }
  [[nodiscard]] std::optional<Store> store([[maybe_unused]] const Node& node,
                                           [[maybe_unused]] std::size_t input) const override {
    if constexpr (requires { &Kind::store; }) return kind_.store(node, input);
    return std::nullopt;
  }
  [[nodiscard]] bool is_view() const override { return kIsView; }
  [[nodiscard]] std::optional<Strided> view([[maybe_unused]] const Shape& from,
                                            [[maybe_unused]] const Strided& input) const override {
    if constexpr (kIsView) return kind_.view(from, input);
    return std::nullopt;
  }
  [[nodiscard]] Index weights() const override {
    if constexpr (requires { kind_.weights(); }) return kind_.weights();
    return 0;
  }

 private:
  static constexpr bool kIsView = requires { &Kind::view; };

  Kind kind_;
};

template <class Kind>
Layer make_layer(Kind kind) {
  return std::make_shared<const RulesOf<Kind>>(std::move(kind));
}

// Null for a layer of another kind.
template <class Kind>
const Kind* layer_as(const Layer& layer) {
  const auto* rules = dynamic_cast<const RulesOf<Kind>*>(layer.get());
  return rules != nullptr ? &rules->kind() : nullptr;
}

template <class Kind>
ValueId Backward::add(Kind kind, std::vector<ValueId> inputs) const {
  return graph.add_node(kBackward, make_layer(std::move(kind)), std::move(inputs), node.origin);
}

// The gradient of a layer that is linear in its input, or is so once its records are known.
template <class Kind>
struct Transposed {
  [[nodiscard]] const char* name() const { return layer.name(); }
  [[nodiscard]] Types results(const Checker& /*check*/, const Shapes& /*inputs*/) const { return {{shape}}; }
  [[nodiscard]] Index weights() const requires requires { &Kind::weights; }
  { return layer.weights(); }

  Kind layer;
  Shape shape;  // Of that layer's input.
};

// The backward rule of such a layer.
template <class Kind>
ValueId transpose(const Kind& layer, const Backward& backward) {
  std::vector<ValueId> inputs = backward.node.results;
  inputs.front() = backward.dy;
  return backward.add(Transposed<Kind>{layer, backward.input_shape()}, std::move(inputs));
}

}  // namespace retrograd::network
