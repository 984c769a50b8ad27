#include <mutex>

#include "retrograd/tensorflow_types.h"

namespace retrograd::tf {

std::string Status::ToString() const {
  switch (code_) {
    case StatusCode::kOk:
      return "OK";
    case StatusCode::kInvalidArgument:
      return "INVALID_ARGUMENT: " + message_;
    case StatusCode::kResourceExhausted:
      return "RESOURCE_EXHAUSTED: " + message_;
    case StatusCode::kInternal:
      return "INTERNAL: " + message_;
  }
  return "UNKNOWN: " + message_;
}

struct Scope::Shared {
  std::mutex mutex;
  Status status;
};

Scope Scope::NewRootScope() {
  Scope root;
  root.shared_ = std::make_shared<Shared>();
  return root;
}

Scope Scope::NewSubScope(StringPiece name) const {
  Scope child = WithOpName("");
  if (!name.empty()) child.path_.append(name).append("/");
  return child;
}

Scope Scope::WithOpName(StringPiece name) const {
  Scope named = *this;
  named.op_name_ = name;
  return named;
}

Scope Scope::WithExecutor(Executor* executor) const {
  Scope lent = *this;
  lent.executor_ = executor;
  return lent;
}

Status Scope::status() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->status;
}

void Scope::UpdateStatus(const Status& status) const {
  const std::lock_guard lock(shared_->mutex);
  if (shared_->status.ok() && !status.ok()) shared_->status = status;
}

}  // namespace retrograd::tf
