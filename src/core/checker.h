// The checks that operators share. Each failure names the operator, the argument and the value.
#pragma once

#include <initializer_list>
#include <optional>

#include "core/index.h"
#include "core/text.h"
#include "retrograd/error.h"
#include "retrograd/view.h"

namespace retrograd {

// A view with the name that messages call it by. It may be absent, and then passes every check.
class Argument {
 public:
  Argument(const char* name, const ConstView& view) : name_(name), view_(view) {}
  Argument(const char* name, const View& view) : name_(name), view_(view) {}
  template <class Void>
  Argument(const char* name, const std::optional<BasicView<Void>>& view) : name_(name), view_(view) {}

  [[nodiscard]] const char* name() const { return name_; }
  explicit operator bool() const { return view_.has_value(); }
  const ConstView& operator*() const { return *view_; }
  const ConstView* operator->() const { return &*view_; }

 private:
  const char* name_;
  std::optional<ConstView> view_;
};

class Checker {
 public:
  // Every view must be of a GPU's memory if the call runs `on_device`, and otherwise none.
  explicit Checker(const char* operation, bool on_device = false)
      : operation_(operation), on_device_(on_device) {}

  template <class Error = InvalidArgument, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    throw Error(concat(operation_, ": ", parts...));
  }

  // An enum holds one of its enumerators, of which `last` is the highest.
  template <class Enum>
  void known(const char* name, Enum value, Enum last) const {
    if (value > last) fail(name, " has the unknown value ", static_cast<int>(value));
  }

  // Rank 1 to 8, no negative size, and within kMaxElements.
  void shape(const char* name, const Shape& shape) const;
  // A usable shape, type, pointer and strides. The checks below take that for granted.
  void view(const Argument& argument) const;

  void same_type(const Argument& argument, const Argument& model) const;
  // A usable view with the model's shape and type.
  void like(const Argument& argument, const Argument& model) const;

  // The output overlaps neither itself nor the others, except that it may be one of `in_place` exactly.
  void output(const Argument& output, std::initializer_list<Argument> apart,
              std::initializer_list<Argument> in_place = {}) const;

 private:
  const char* operation_;
  bool on_device_;
};

}  // namespace retrograd
