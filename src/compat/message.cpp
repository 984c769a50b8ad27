#include "compat/message.h"

#include <algorithm>

namespace retrograd::compat {
namespace {

bool is_in_name(char letter) { return letter == '_' || (letter >= 'a' && letter <= 'z'); }

bool starts_with_word(std::string_view text, std::string_view word) {
  return !word.empty() && text.starts_with(word) &&
         (text.size() == word.size() || !is_in_name(text[word.size()]));
}

std::string renamed(std::string_view text, std::span<const Alias> aliases) {
  // The core marks its outputs for Python's sake, where they are all called `out`.
  constexpr std::string_view kOutputMark = " (out)";
  std::string result;
  while (!text.empty()) {
    const bool at_word = result.empty() || result.back() == ' ';
    const auto alias = std::find_if(aliases.begin(), aliases.end(),
                                    [&](const Alias& one) { return starts_with_word(text, one.native); });
    if (at_word && alias != aliases.end()) {
      result += alias->foreign;
      text.remove_prefix(alias->native.size());
      if (text.starts_with(kOutputMark)) text.remove_prefix(kOutputMark.size());
    } else {
      result += text.front();
      text.remove_prefix(1);
    }
  }
  return result;
}

}  // namespace

void rethrow_as(std::string_view operation, const InvalidArgument& error, std::span<const Alias> aliases) {
  std::string_view text = error.what();
  if (const std::size_t colon = text.find(": "); colon != std::string_view::npos) {
    text.remove_prefix(colon + 2);
  }
  if (dynamic_cast<const InvalidType*>(&error) != nullptr) {
    fail<InvalidType>(operation, renamed(text, aliases));
  }
  fail(operation, renamed(text, aliases));
}

}  // namespace retrograd::compat
