#include "ir/print.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "ir/walk.h"
#include "runtime/math_table.h"

namespace opsmith {
namespace {

struct Infix {
  std::string_view symbol;
  int precedence;
};

constexpr int kAtomic = 9;

struct Text {
  std::string text;
  int precedence = kAtomic;
};

std::optional<Infix> infix_of(Op op) {
  switch (op) {
    case Op::Mul: return Infix{"*", 5};
    case Op::Div: return Infix{"/", 5};
    case Op::FloorDiv: return Infix{"//", 5};
    case Op::Mod: return Infix{"%", 5};
    case Op::Add: return Infix{"+", 4};
    case Op::Sub: return Infix{"-", 4};
    case Op::Eq: return Infix{"==", 2};
    case Op::Ne: return Infix{"!=", 2};
    case Op::Lt: return Infix{"<", 2};
    case Op::Le: return Infix{"<=", 2};
    case Op::And: return Infix{"and", 1};
    case Op::Or: return Infix{"or", 0};
    default: return std::nullopt;
  }
}

std::string constant_text(Expr e) {
  const double real = Scalar{e->payload}.real();
  if (e.dtype() == DType::Bool) return e->payload != 0 ? "true" : "false";
  if (e.dtype() == DType::U64) return fmt::to_string(static_cast<std::uint64_t>(e->payload));
  if (!is_float(e.dtype())) return fmt::to_string(e->payload);
  return e.dtype() == DType::F64 ? fmt::format("{}", real)
                                 : fmt::format("{}f", static_cast<float>(real));
}

Text node_text(Expr e, const std::vector<Text>& operands,
               const std::function<std::string(int)>& name_storage) {
  std::vector<std::string_view> args;
  args.reserve(operands.size());
  for (const Text& operand : operands) args.push_back(operand.text);
  if (e.op() == Op::Mul && e.dtype() == DType::Index && e.arg(1).as_int().value_or(0) < 0) {
    const std::string factor = e.arg(1).is(-1) ? "" : " * " + operands[1].text.substr(1);
    return {fmt::format("-{}{}", operands[0].text, factor), 5};
  }
  if (const auto infix = infix_of(e.op())) {
    const auto side = [&](const Text& operand, int least) {
      return operand.precedence >= least ? operand.text : fmt::format("({})", operand.text);
    };
    std::string right = side(operands[1], infix->precedence + 1);
    const bool subtracts = e.op() == Op::Add && right.starts_with('-');
    if (subtracts) right.erase(0, 1);
    return {fmt::format("{} {} {}", side(operands[0], infix->precedence),
                        subtracts ? "-" : infix->symbol, right),
            infix->precedence};
  }
  std::string function(name_of(e.op()));
  switch (e.op()) {
    case Op::Const: return {constant_text(e)};
    case Op::Var: return {as_identifier(e.pool().info(e).name)};
    case Op::Broadcast: return operands[0];
    case Op::Read:
    case Op::Load:
      return {fmt::format("{}[{}{}]", name_storage(static_cast<int>(e->payload)),
                          fmt::join(args.begin() + 1, args.end(), ", "),
                          e.arg(0).is(1) ? "" : fmt::format(" if {}", args[0]))};
    case Op::Cast: function = name_of(e.dtype()); break;
    case Op::Bitcast: function = fmt::format("bits_as_{}", name_of(e.dtype())); break;
    case Op::Call: function = info(static_cast<MathFunction>(e->payload)).name; break;
    case Op::Ramp: function = fmt::format("ramp{}", e.lanes()); break;
    default: break;
  }
  return {fmt::format("{}({})", function, fmt::join(args, ", "))};
}

}  // namespace

std::vector<std::string> ExprPrinter::print(std::span<const Expr> roots,
                                            std::vector<std::string>& definitions) {
  constexpr std::size_t kLongestShared = 20;
  constexpr std::size_t kLongest = 72;
  const Exprs nodes = post_order(roots);
  std::unordered_map<Expr, int> uses;
  for (Expr root : roots) ++uses[root];
  for (Expr e : nodes) {
    for (Expr arg : e->args) ++uses[arg];
  }
  std::unordered_map<Expr, Text> texts;
  for (Expr e : nodes) {
    std::vector<Text> operands;
    for (Expr arg : e->args) operands.push_back(texts.at(arg));
    Text text = node_text(e, operands, name_storage_);
    if (!e->args.empty() && text.text.size() > (uses[e] > 1 ? kLongestShared : kLongest)) {
      const std::string name = fmt::format("v{}", names_made_++);
      definitions.push_back(fmt::format("{} = {}", name, text.text));
      text = {name};
    }
    texts.emplace(e, std::move(text));
  }
  std::vector<std::string> results;
  for (Expr root : roots) results.push_back(texts.at(root).text);
  return results;
}

void LinePrinter::line(const std::string& words) {
  text_ += std::string(2 * depth_, ' ') + words + '\n';
}

std::vector<std::string> LinePrinter::texts(const Exprs& expressions) {
  std::vector<std::string> definitions;
  std::vector<std::string> results = printer_.print(expressions, definitions);
  for (const std::string& definition : definitions) line(definition);
  return results;
}

std::string to_string(Type type) {
  if (type.lanes == 1) return std::string(name_of(type.dtype));
  return fmt::format("{}x{}", name_of(type.dtype), type.lanes);
}

std::string to_string(Expr e) {
  std::vector<std::string> definitions;
  ExprPrinter printer([](int number) { return fmt::format("s{}", number); });
  const std::string text = printer.print({&e, 1}, definitions)[0];
  return definitions.empty() ? text
                             : fmt::format("{} where {}", text, fmt::join(definitions, "; "));
}

std::string to_string(std::span<const Expr> shape) {
  std::vector<std::string> extents;
  for (Expr extent : shape) extents.push_back(to_string(extent));
  return fmt::format("({}{})", fmt::join(extents, ", "), shape.size() == 1 ? "," : "");
}

std::string as_identifier(std::string_view name) {
  std::string result;
  for (const char c : name) {
    const bool plain = static_cast<unsigned char>(c) < 128 && std::isalnum(c) != 0;
    result += plain ? c : '_';
  }
  return result.empty() || std::isdigit(result[0]) != 0 ? "_" + result : result;
}

std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' '; }, '?');
  return text;
}

std::string counted(std::size_t count, std::string_view one, std::string_view several) {
  return fmt::format("{} {}", count, count == 1 ? one : several);
}

}  // namespace opsmith
