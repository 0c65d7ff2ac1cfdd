#pragma once

#include <functional>
#include <span>
#include <string>

#include "ir/expr.h"

namespace opsmith {

/// Prints expressions in infix form. What is shared or long gets a name, so that the text is no
/// larger than the DAG.
class ExprPrinter {
 public:
  /// `name_storage` names the stage of a Read or the buffer of a Load.
  explicit ExprPrinter(std::function<std::string(int)> name_storage)
      : name_storage_(std::move(name_storage)) {}

  /// The text of each root. Adds a "name = value" line to `definitions` for each name it makes.
  std::vector<std::string> print(std::span<const Expr> roots,
                                 std::vector<std::string>& definitions);

 private:
  std::function<std::string(int)> name_storage_;
  int names_made_ = 0;
};

std::string to_string(Type type);
/// On one line, with any definitions after it.
std::string to_string(Expr e);
/// As a Python tuple.
std::string to_string(std::span<const Expr> shape);

/// A user's name with everything but letters, digits and underscores replaced.
std::string as_identifier(std::string_view name);

}  // namespace opsmith
