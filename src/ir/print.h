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

/// Indented statements, each after the definitions that its expressions need.
class LinePrinter {
 public:
  [[nodiscard]] std::string finish() { return std::move(text_); }

 protected:
  explicit LinePrinter(std::function<std::string(int)> name_storage)
      : printer_(std::move(name_storage)) {}

  void line(const std::string& words);
  /// The text of each expression, for the next line.
  std::vector<std::string> texts(const Exprs& expressions);

  std::size_t depth_ = 0;

 private:
  ExprPrinter printer_;
  std::string text_;
};

std::string to_string(Type type);
/// On one line, with any definitions after it.
std::string to_string(Expr e);
/// As a Python tuple.
std::string to_string(std::span<const Expr> shape);

/// A user's name with everything but letters, digits and underscores replaced.
std::string as_identifier(std::string_view name);

/// A user's text with its control characters replaced.
std::string on_one_line(std::string text);

/// "1 launch", "2 launches".
std::string counted(std::size_t count, std::string_view one, std::string_view several);

}  // namespace opsmith
