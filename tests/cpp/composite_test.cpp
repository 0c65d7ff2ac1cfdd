// Composite graphs from C++ alone. The Python tests cover each op and each message.
#include "composite/build.h"
#include "execute/executable.h"
#include "sketch.h"

namespace opsmith::testing {
namespace {

std::string tensor(std::string_view name, std::string_view dtype = "float32") {
  return R"({"shape": [2], "tensor_name": ")" + std::string(name) + R"(", "data_type": ")" +
         std::string(dtype) + "\"}";
}

std::string op(std::string_view name, const std::string& operands, const std::string& result,
               std::string_view attributes = "null") {
  return R"({"name": ")" + std::string(name) + R"(", "input_desc": [[)" + operands +
         R"(]], "output_desc": [)" + result + R"(], "attr": )" + std::string(attributes) + "}";
}

composite::Description graph(const std::string& inputs, const std::string& ops,
                             const std::string& outputs) {
  return composite::parse(R"({"input_desc": [)" + inputs + R"(], "op_desc": [)" + ops +
                          R"(], "output_desc": [)" + outputs + "]}");
}

TEST(Composite, RunsAndUpdatesItsInput) {
  const std::string z = tensor("z", "complex64");
  const std::string x = tensor("x");
  const composite::Description description = graph(
      "[" + z + "], [" + x + "]",
      op("CImag", z, tensor("b")) + "," + op("Assign", x + "," + tensor("b"), tensor("fake")) +
          "," + op("Neg", x, tensor("y")),
      tensor("fake") + "," + tensor("y"));
  GraphBuilder builder(description.name);
  const composite::Slots places = composite::build_kernel(description, builder);
  EXPECT_EQ(places.inputs, std::vector({0, 2}));
  EXPECT_EQ(places.outputs, (std::vector<std::optional<int>>{std::nullopt, 3}));

  std::vector<float> pairs{1, 2, 3, 4};
  std::vector<float> target{5, 6};
  std::vector<float> result(2);
  const std::vector<opsmith_slot> arguments{
      slot(pairs), {.pointer = &pairs[1]}, slot(target), slot(result)};
  Executable(builder.graph()).run(arguments.data());
  EXPECT_EQ(target, std::vector<float>({2, 4}));
  EXPECT_EQ(result, std::vector<float>({-5, -6}));
}

TEST(Composite, LeavesScriptsToItsCaller) {
  const composite::Description description = graph(
      "[" + tensor("x") + "]",
      op("Custom", tensor("x"), tensor("y"), R"([{"name": "func_source_str", "value": "f"}])"),
      tensor("y"));
  EXPECT_TRUE(fails(Error::Kind::Value, "op_desc[0] (Custom): attr 'func_source_str'", [&] {
    GraphBuilder builder("refused");
    composite::build_kernel(description, builder);
  }));

  GraphBuilder builder("doubled");
  composite::build_kernel(description, builder, [](auto& source, auto operands, auto& /*place*/) {
    EXPECT_EQ(source, "f");
    composite::Array doubled = operands[0];
    doubled.parts[0] = doubled.parts[0] * 2;
    return doubled;
  });
  std::vector<float> x{1, 2};
  std::vector<float> y(2);
  Executable(builder.graph()).run(slots(x, y).data());
  EXPECT_EQ(y, std::vector<float>({2, 4}));
}

}  // namespace
}  // namespace opsmith::testing
