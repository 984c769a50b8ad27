#include "compat/c/call.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <new>
#include <span>

namespace retrograd::c {
namespace {

// No struct will grow past this, so a larger `struct_size` was never set.
constexpr std::size_t kLargestStruct = 512;

// Of a fixed size, so that exhausted memory can be reported too.
thread_local std::array<char, 1024> last_error{};

retrograd_status keep(retrograd_status status, const char* first, const char* second = "") {
  std::snprintf(last_error.data(), last_error.size(), "%s%s", first, second);
  return status;
}

}  // namespace

void Call::copy_struct(const char* name, const void* given, void* ours, std::size_t first_size,
                       std::size_t our_size) const {
  std::size_t size = 0;
  std::memcpy(&size, given, sizeof size);
  if (size < first_size || size > kLargestStruct) {
    fail("the struct_size of ", name, " is ", size, ", but should be ", our_size, "; use its _INIT macro");
  }
  const std::size_t known = std::min(size, our_size);
  const auto* bytes = static_cast<const unsigned char*>(given);
  if (std::any_of(bytes + known, bytes + size, [](unsigned char byte) { return byte != 0; })) {
    fail(name, " has a struct_size of ", size, " and sets a member that this older library does not know");
  }
  std::memcpy(ours, given, known);
}

View Call::view(const char* name, const retrograd_view* given) const {
  const retrograd_view view = read(name, required(name, given), {});
  constexpr std::array kTypes = {DType::float32, DType::float16, DType::bfloat16, DType::float64};
  if (view.dtype < 0 || view.dtype >= std::ssize(kTypes)) {
    fail<InvalidType>(name, " has the unknown dtype ", view.dtype);
  }
  if (view.rank < 1 || view.rank > kMaxRank) {
    fail(name, " has rank ", view.rank, ", but must have rank 1 to ", kMaxRank);
  }
  if (view.shape == nullptr) fail("the shape of ", name, " is null");

  const DType dtype = kTypes[view.dtype];
  const Shape shape(std::span(view.shape, view.rank));
  if (view.strides != nullptr) return {view.data, dtype, shape, Strides(std::span(view.strides, view.rank))};
  try {
    return {view.data, dtype, shape};
  } catch (const InvalidArgument& error) {
    compat::rethrow_as(function_, error, {{{"shape", name}}});
  }
}

std::optional<View> Call::optional_view(const char* name, const retrograd_view* given) const {
  return given != nullptr ? std::optional(view(name, given)) : std::nullopt;
}

Executor* Call::executor(const retrograd_executor* given) {
  if (given == nullptr) return nullptr;
  const retrograd_executor pool = read("executor", given, {});
  required("the parallel_for of executor", pool.parallel_for);
  if (pool.num_threads < 1) fail("executor has ", pool.num_threads, " for num_threads, but needs at least 1");
  return &pool_.emplace(pool);
}

void Call::LentPool::parallel_for(int count, const std::function<void(int)>& worker) {
  using Worker = const std::function<void(int)>*;
  Worker task = &worker;
  pool_.parallel_for(
      pool_.pool, count, [](void* erased, std::int32_t i) { (**static_cast<Worker*>(erased))(i); }, &task);
}

retrograd_status report_exception(const char* function) noexcept {
  try {
    throw;
  } catch (const InvalidType& error) {
    return keep(RETROGRAD_INVALID_TYPE, error.what());
  } catch (const InvalidArgument& error) {
    return keep(RETROGRAD_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return keep(RETROGRAD_OUT_OF_MEMORY, function, ": out of memory");
  } catch (const std::exception& error) {
    return keep(RETROGRAD_RUNTIME_ERROR, error.what());
  } catch (...) {
    return keep(RETROGRAD_RUNTIME_ERROR, function, ": the executor threw an exception");
  }
}

}  // namespace retrograd::c

const char* retrograd_last_error() { return retrograd::c::last_error.data(); }
