#include "arguments.h"

#include <array>

namespace retrograd::python {
namespace {

// A NumPy array of one axis counts; one of none, which stands for its number, does not.
bool is_sequence(nb::handle value) {
  if (PySequence_Check(value.ptr()) == 0 || nb::isinstance<nb::str>(value)) return false;
  if (PySequence_Size(value.ptr()) >= 0) return true;
  PyErr_Clear();
  return false;
}

}  // namespace

void Argument::fail(PyObject* type, const std::string& complaint) const {
  PyErr_Format(type, "%s: %s %s", operation_, name_, complaint.c_str());
  throw nb::python_error();
}

void Argument::refuse(PyObject* type, const std::string& expected) const {
  PyErr_Clear();
  PyErr_Format(type, "%s: %s is %.200R, but must be %s", operation_, name_, value_.ptr(), expected.c_str());
  throw nb::python_error();
}

std::int64_t Argument::integer(nb::handle part, const char* expected) const {
  int overflow = 0;
  const std::int64_t result = PyLong_AsLongLongAndOverflow(part.ptr(), &overflow);
  if (overflow != 0) refuse(PyExc_ValueError, "within 64 bits");
  if (result == -1 && PyErr_Occurred() != nullptr) refuse(PyExc_TypeError, expected);
  return result;
}

double Argument::real(nb::handle part, const char* expected) const {
  const double result = PyFloat_AsDouble(part.ptr());
  if (result == -1 && PyErr_Occurred() != nullptr) refuse(PyExc_TypeError, expected);
  return result;
}

nb::tuple Argument::items(nb::handle part, const char* expected) const {
  if (!is_sequence(part)) refuse(PyExc_TypeError, expected);
  const Py_ssize_t count = PySequence_Size(part.ptr());
  if (count < 1 || count > kMaxRank) refuse(PyExc_ValueError, expected);
  return nb::tuple(part);
}

HeightWidth Argument::pair(nb::handle part, const char* expected) const {
  if (!is_sequence(part)) {
    const std::int64_t both = integer(part, expected);
    return {both, both};
  }
  const nb::tuple parts = items(part, expected);
  if (parts.size() != 2) refuse(PyExc_ValueError, expected);
  return {integer(parts[0], expected), integer(parts[1], expected)};
}

std::vector<double> Argument::reals() const {
  constexpr const char* kExpected = "a sequence of one number per axis";
  std::vector<double> values;
  if (is_none()) return values;
  for (const nb::handle item : items(value_, kExpected)) values.push_back(real(item, kExpected));
  return values;
}

Shape Argument::shape() const {
  constexpr const char* kExpected = "a sequence of 1 to 8 ints";
  constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;
  std::array<std::int64_t, kMaxRank> sizes{};
  std::size_t rank = 0;
  std::int64_t room = kMaxElements;
  for (const nb::handle item : items(value_, kExpected)) {
    const std::int64_t size = integer(item, kExpected);
    if (size < 0) refuse(PyExc_ValueError, "free of negative sizes");
    if (size > room) refuse(PyExc_ValueError, "within the limit of 2^48 elements");
    room /= std::max<std::int64_t>(size, 1);
    sizes.at(rank++) = size;
  }
  return Shape(std::span(sizes.data(), rank));
}

HeightWidth Argument::height_width() const { return pair(value_, "an int or a pair of ints"); }

Padding Argument::padding() const {
  constexpr const char* kExpected = "an int, a pair, a pair of (before, after) pairs, 'same' or 'valid'";
  if (nb::isinstance<nb::str>(value_)) {
    return choice<Padding>({{"same", Padding::same()}, {"valid", Padding::valid()}});
  }
  if (!is_sequence(value_)) {
    const std::int64_t all = integer(value_, kExpected);
    return Padding::symmetric(all, all);
  }
  const nb::tuple axes = items(value_, kExpected);
  if (axes.size() != 2) refuse(PyExc_ValueError, kExpected);
  const auto [top, bottom] = pair(axes[0], kExpected);
  const auto [left, right] = pair(axes[1], kExpected);
  return {.top = top, .bottom = bottom, .left = left, .right = right};
}

ConvAlgorithm Argument::algorithm() const {
  return choice<ConvAlgorithm>({{"auto", ConvAlgorithm::automatic},
                                {"direct", ConvAlgorithm::direct},
                                {"winograd", ConvAlgorithm::winograd}});
}

ResampleOptions resample_convention(const char* operation, nb::handle mode, nb::handle coordinates,
                                    nb::handle rounding) {
  ResampleOptions options{.mode = Argument(operation, "mode", mode)
                                      .choice<ResampleMode>({{"nearest", ResampleMode::nearest},
                                                             {"linear", ResampleMode::linear}})};
  if (!coordinates.is_none()) {
    options.coordinates =
        Argument(operation, "coordinates", coordinates)
            .choice<ResampleCoordinates>({{"asymmetric", ResampleCoordinates::asymmetric},
                                          {"half_pixel", ResampleCoordinates::half_pixel},
                                          {"align_corners", ResampleCoordinates::align_corners}});
  }
  if (!rounding.is_none()) {
    options.rounding = Argument(operation, "rounding", rounding)
                           .choice<ResampleRounding>({{"floor", ResampleRounding::floor},
                                                      {"ceil", ResampleRounding::ceil},
                                                      {"half_down", ResampleRounding::half_down},
                                                      {"half_up", ResampleRounding::half_up}});
  }
  return options;
}

nb::tuple to_tuple(const Dims& dims) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(dims.rank()));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < dims.rank(); ++axis) {
    PyTuple_SetItem(tuple.ptr(), axis, nb::int_(dims[axis]).release().ptr());
  }
  return tuple;
}

}  // namespace retrograd::python
