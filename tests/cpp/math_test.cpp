// The maths functions as compiled kernels compute them, against the C library in a wider type.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <memory>
#include <numbers>
#include <optional>
#include <random>
#include <type_traits>
#include <vector>

#include "execute/executable.h"
#include "graph/builder.h"
#include "ir/build.h"
#include "math/expand.h"

namespace opsmith {
namespace {

using enum MathFunction;

template <typename T>
using Wider = std::conditional_t<std::is_same_v<T, float>, double, long double>;
template <typename T>
using Limits = std::numeric_limits<T>;
template <typename T>
constexpr DType kDType = std::is_same_v<T, float> ? DType::F32 : DType::F64;

std::uint32_t bits(float x) { return std::bit_cast<std::uint32_t>(x); }
std::uint64_t bits(double x) { return std::bit_cast<std::uint64_t>(x); }

template <typename T>
class Kernel {
 public:
  /// With a `constant`, that is compiled in as the second operand.
  Kernel(MathFunction function, bool has_fma, std::optional<T> constant = std::nullopt)
      : code_(std::make_unique<Executable>(graph(function, constant), machine(has_fma))) {}

  std::vector<T> operator()(const std::vector<T>& x, const std::vector<T>& y) const {
    std::vector<T> result(x.size());
    const opsmith_slot arguments[] = {{.integer = std::ssize(x)},
                                      {.pointer = const_cast<T*>(x.data())},
                                      {.pointer = const_cast<T*>(y.data())},
                                      {.pointer = result.data()}};
    code_->run(arguments);
    return result;
  }

 private:
  static Graph graph(MathFunction function, std::optional<T> constant) {
    GraphBuilder builder("maths");
    const Exprs shape{builder.size("n", 1024)};
    const Exprs strides = dense_strides(kDType<T>, shape);
    Exprs operands;
    for (const char* name : {"x", "y"}) {
      const StageId input = builder.input(name, kDType<T>, shape, strides);
      operands.push_back(builder.graph().read(input, axes_of(shape)));
    }
    if (constant) operands[1] = like(operands[0], *constant);
    operands.resize(info(function).arity);
    builder.result(builder.map(shape, call(function, operands)), strides);
    return builder.graph();
  }

  static Machine machine(bool has_fma) {
    Machine machine = host_machine();
    machine.has_fma = machine.has_fma && has_fma;
    return machine;
  }

  std::unique_ptr<Executable> code_;
};

/// NumPy's floor_divide and remainder, which round in the operands' own type.
template <typename T>
std::pair<T, T> divide_with_remainder(T x, T y) {
  T rest = std::fmod(x, y);
  if (y == 0) return {x / y, rest};
  T quotient = (x - rest) / y;
  if (rest != 0 && (rest < 0) != (y < 0)) {
    rest += y;
    quotient -= 1;
  }
  const T below = std::floor(quotient);
  const T whole = quotient - below > T{0.5} ? below + 1 : below;
  return {quotient == 0 ? std::copysign(T{0}, x / y) : whole,
          rest == 0 ? std::copysign(T{0}, y) : rest};
}

template <typename T>
Wider<T> reference(MathFunction function, T narrow_x, T narrow_y) {
  const Wider<T> x = narrow_x;
  const Wider<T> y = narrow_y;
  switch (function) {
    case Exp: return std::exp(x);
    case Exp2: return std::exp2(x);
    case Expm1: return std::expm1(x);
    case Log: return std::log(x);
    case Log2: return std::log2(x);
    case Log10: return std::log10(x);
    case Log1p: return std::log1p(x);
    case Sin: return std::sin(x);
    case Cos: return std::cos(x);
    case Tan: return std::tan(x);
    case Asin: return std::asin(x);
    case Acos: return std::acos(x);
    case Atan: return std::atan(x);
    case Sinh: return std::sinh(x);
    case Cosh: return std::cosh(x);
    case Tanh: return std::tanh(x);
    case Asinh: return std::asinh(x);
    case Acosh: return std::acosh(x);
    case Atanh: return std::atanh(x);
    case Erf: return std::erf(x);
    case Erfc: return std::erfc(x);
    case Cbrt: return std::cbrt(x);
    case Logb: return std::logb(x);
    case Pow: return std::pow(x, y);
    case Atan2: return std::atan2(x, y);
    case Hypot: return std::hypot(x, y);
    case Fmod: return std::fmod(x, y);
    case Ldexp: return static_cast<T>(info(Ldexp).evaluate(narrow_x, narrow_y));
    case FloorDivide: return divide_with_remainder(narrow_x, narrow_y).first;
    case Remainder: return divide_with_remainder(narrow_x, narrow_y).second;
  }
  std::abort();
}

/// The bounds in docs/maths.md, in ULP.
double bound(MathFunction function) {
  switch (function) {
    case Logb:
    case Fmod:
    case Ldexp:
    case FloorDivide:
    case Remainder: return 0;
    case Expm1:
    case Log2:
    case Log10:
    case Acosh:
    case Erfc: return 2.5;
    case Tanh:
    case Erf: return 3;
    case Tan: return 3.5;
    default: return 2;
  }
}

constexpr double kWrong = Limits<double>::infinity();

/// Users take roots of things like 1 - tanh(x), so even one ULP past the range is too much.
bool is_in_range(MathFunction function, double result) {
  switch (function) {
    case Sin:
    case Cos:
    case Tanh:
    case Erf: return !(std::abs(result) > 1);
    case Cosh: return !(result < 1);
    case Expm1: return !(result < -1);
    default: return true;
  }
}

/// In units of the last place of `exact`. A wrong NaN, infinity or sign is infinitely far off.
template <typename T>
double ulp_error(T actual, Wider<T> exact) {
  if (std::isnan(actual) || std::isnan(exact)) {
    return std::isnan(actual) == std::isnan(exact) ? 0 : kWrong;
  }
  if (std::signbit(actual) != std::signbit(exact)) return kWrong;
  const auto rounded = static_cast<T>(exact);
  if (std::isinf(actual) || std::isinf(rounded) || exact == 0)
    return actual == rounded ? 0 : kWrong;
  T binade = std::max(std::abs(rounded), Limits<T>::min());
  if (binade > std::abs(exact) && binade > Limits<T>::min()) binade *= 1 - Limits<T>::epsilon() / 2;
  binade = std::bit_cast<T>(bits(binade) & bits(Limits<T>::infinity()));
  return static_cast<double>(std::abs(actual - exact) / binade / Limits<T>::epsilon());
}

struct Worst {
  double error = 0;
  double x = 0;
  double y = 0;
};

/// The worst error so far of one function, with FMA and without.
template <typename T>
class Meter {
 public:
  explicit Meter(MathFunction function, std::optional<T> constant = std::nullopt)
      : function_(function),
        fused_(function, true, constant),
        unfused_(function, false, constant) {}

  void measure(const std::vector<T>& x, const std::vector<T>& y) {
    const std::array results{fused_(x, y), unfused_(x, y)};
    for (std::size_t i = 0; i < x.size(); ++i) {
      const Wider<T> exact = reference(function_, x[i], y[i]);
      for (std::size_t mode = 0; mode < results.size(); ++mode) {
        const T actual = results[mode][i];
        // Most results are correctly rounded, and the sweep has no time to look closer.
        if (worst_[mode].error >= 0.5 && bits(actual) == bits(static_cast<T>(exact))) continue;
        const double error = is_in_range(function_, actual) ? ulp_error(actual, exact) : kWrong;
        if (error > worst_[mode].error) worst_[mode] = {error, x[i], y[i]};
      }
    }
  }

  void check() const {
    for (const int mode : {0, 1}) {
      const auto [error, x, y] = worst_[mode];
      EXPECT_LE(error, bound(function_)) << fmt::format(
          "{} at ({}, {}), {} FMA", name_of(kDType<T>), x, y, mode == 0 ? "with" : "without");
    }
  }

  /// Rounded up, so that the figures are bounds.
  [[nodiscard]] std::string cells() const {
    return fmt::format("{:.2f} | {:.2f}", std::ceil(worst_[0].error * 100) / 100,
                       std::ceil(worst_[1].error * 100) / 100);
  }

 private:
  MathFunction function_;
  Kernel<T> fused_;
  Kernel<T> unfused_;
  std::array<Worst, 2> worst_{};
};

/// Edges of the type, and of each function's range and branches, with their neighbours.
template <typename T>
std::vector<T> special_values() {
  using L = Limits<T>;
  constexpr T kPi = std::numbers::pi_v<T>;
  std::vector<T> values{L::quiet_NaN(), -L::quiet_NaN(), L::signaling_NaN()};
  for (const T centre : std::initializer_list<T>{0,
                                                 L::min(),
                                                 L::max(),
                                                 L::max() / 2,
                                                 std::sqrt(L::min()),
                                                 std::sqrt(L::max()),
                                                 std::log(L::max()),
                                                 std::log(L::max()) + std::log(T{2}),
                                                 std::log(L::min()),
                                                 std::log(L::denorm_min()),
                                                 L::max_exponent,
                                                 L::digits - L::min_exponent,
                                                 L::epsilon(),
                                                 1 / L::epsilon(),
                                                 0.5,
                                                 1,
                                                 1.5,
                                                 2,
                                                 3,
                                                 4,
                                                 6,
                                                 10,
                                                 27,
                                                 kPi / 4,
                                                 kPi / 2,
                                                 kPi,
                                                 0x1p18,
                                                 0x1p26,
                                                 0x1p40,
                                                 0x1p60}) {
    for (const T value :
         {std::nextafter(centre, T{0}), centre, std::nextafter(centre, L::infinity())}) {
      values.push_back(value);
      values.push_back(-value);
    }
  }
  return values;
}

template <typename T>
class Sampler {
 public:
  /// Mixes every magnitude with the places where functions vary, cancel and overflow.
  T any() {
    const T sign = generator_() % 2 == 0 ? 1 : -1;
    switch (generator_() % 8) {
      case 0: return sign * magnitude(kLowestExponent, Limits<T>::max_exponent);
      case 1: return sign * magnitude(-30, 42);
      case 2: return sign * magnitude(-4, 5);
      case 3: return uniform(kLowestExponent, -kLowestExponent);
      case 4: return sign + uniform(-1, 1) * magnitude(-Limits<T>::digits, 0);
      case 5:
        return static_cast<T>(std::round(magnitude(0, 40)) * std::numbers::pi_v<long double> / 2);
      case 6: return std::round(uniform(-40, 40));
      default: return uniform(-2, 2);
    }
  }

  /// A second operand, half of the time one that makes the result hard to get right.
  T partner(MathFunction function, T x) {
    if (generator_() % 2 == 0) return any();
    if (function == Pow) return uniform(kLowestExponent, -kLowestExponent) / std::log2(std::abs(x));
    return generator_() % 2 == 0 ? x * uniform(-3, 3) : x / std::round(magnitude(0, 60));
  }

 private:
  static constexpr int kLowestExponent = Limits<T>::min_exponent - Limits<T>::digits - 1;

  T uniform(double low, double high) {
    return static_cast<T>(low + (high - low) * (generator_() * 0x1p-64L));
  }
  T magnitude(int low, int high) {
    return std::ldexp(uniform(1, 2), low + static_cast<int>(generator_() % (high - low)));
  }

  std::mt19937_64 generator_{1};  // NOLINT(bugprone-random-generator-seed)
};

constexpr int kBatch = 1 << 14;

template <typename T>
Meter<T> measure_samples(MathFunction function, int batches) {
  Meter<T> meter(function);
  const bool is_binary = info(function).arity == 2;
  const std::vector<T> specials = special_values<T>();
  for (const T y : is_binary ? specials : std::vector<T>{0}) {
    meter.measure(specials, std::vector<T>(specials.size(), y));
  }
  Sampler<T> sampler;
  std::vector<T> x(kBatch);
  std::vector<T> y(kBatch);
  for (int batch = 0; batch < batches; ++batch) {
    for (int i = 0; i < kBatch; ++i) {
      x[i] = sampler.any();
      if (is_binary) y[i] = sampler.partner(function, x[i]);
    }
    meter.measure(x, y);
  }
  return meter;
}

class MathAccuracy : public testing::TestWithParam<int> {
 protected:
  const MathFunction function = static_cast<MathFunction>(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Each, MathAccuracy, testing::Range<int>(0, kMathFunctionCount),
                         [](const auto& test) {
                           return std::string(math_functions()[test.param].name);
                         });

TEST_P(MathAccuracy, Float32) { measure_samples<float>(function, 4).check(); }
TEST_P(MathAccuracy, Float64) { measure_samples<double>(function, 4).check(); }

TEST_P(MathAccuracy, ResultsIgnoreTheirNeighbours) {
  const Kernel<float> kernel(function, true);
  const std::vector<float> x = special_values<float>();
  const std::vector<float> y(x.rbegin(), x.rend());
  const std::vector<float> together = kernel(x, y);
  for (std::size_t i = 0; i < x.size(); ++i) {
    EXPECT_EQ(ulp_error(kernel({x[i]}, {y[i]})[0], together[i]), 0) << x[i] << ", " << y[i];
  }
}

/// Prints a row of the table in docs/maths.md. Takes a minute or more for each function, unless
/// SWEEP_STEP asks for only every so many float32 values.
TEST_P(MathAccuracy, DISABLED_Sweep) {
  constexpr int kManyBatches = 1 << 8;
  const char* setting = std::getenv("SWEEP_STEP");
  const int step = setting != nullptr ? std::max(std::stoi(setting), 1) : 1;
  Meter<float> narrow = measure_samples<float>(function, kManyBatches);
  if (info(function).arity == 1) {
    std::vector<float> x(kBatch);
    for (std::uint64_t pattern = 0; pattern <= Limits<std::uint32_t>::max();) {
      for (float& value : x) {
        value = std::bit_cast<float>(static_cast<std::uint32_t>(pattern));
        pattern += step;
      }
      narrow.measure(x, x);
    }
  }
  const Meter<double> wide = measure_samples<double>(function, kManyBatches);
  narrow.check();
  wide.check();
  fmt::print("| `{}` | {} | {} | {} |\n", info(function).name, bound(function), narrow.cells(),
             wide.cells());
}

template <typename T>
void check_constant_exponents() {
  Sampler<T> sampler;
  std::vector<T> x = special_values<T>();
  while (x.size() < kBatch) x.push_back(sampler.any());
  for (const T y :
       {-64.0, -3.0, -1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0, 2.2, 2.5, 3.0, 4.0, 7.0, 65.0}) {
    Meter<T> meter(Pow, y);
    meter.measure(x, std::vector<T>(x.size(), y));
    meter.check();
  }
}

TEST(MathPower, ConstantExponents) {
  check_constant_exponents<float>();
  check_constant_exponents<double>();
}

template <typename T>
class MathExactness : public testing::Test {
 protected:
  struct Case {
    T x;
    T expected;
    T y = 0;
  };

  static void expect_exact(MathFunction function, const std::vector<Case>& cases) {
    std::vector<T> x;
    std::vector<T> y;
    for (const Case& c : cases) {
      x.push_back(c.x);
      y.push_back(c.y);
    }
    for (const bool has_fma : {true, false}) {
      const std::vector<T> actual = Kernel<T>(function, has_fma)(x, y);
      for (std::size_t i = 0; i < cases.size(); ++i) {
        ASSERT_TRUE(actual[i] == cases[i].expected)
            << fmt::format("{}({}, {}) is {} when has_fma is {}", info(function).name, x[i], y[i],
                           actual[i], has_fma);
      }
    }
  }
};

using FloatTypes = testing::Types<float, double>;
TYPED_TEST_SUITE(MathExactness, FloatTypes);

TYPED_TEST(MathExactness, FamiliarValues) {
  constexpr TypeParam kPi = std::numbers::pi_v<TypeParam>;
  constexpr TypeParam kInfinity = Limits<TypeParam>::infinity();
  this->expect_exact(Exp, {{0, 1}, {-kInfinity, 0}});
  this->expect_exact(Expm1, {{-50, -1}, {-kInfinity, -1}});
  this->expect_exact(Cosh, {{0, 1}});
  this->expect_exact(Tanh, {{19.5, 1}, {-25, -1}, {kInfinity, 1}});
  this->expect_exact(Erf, {{6, 1}, {-7, -1}, {kInfinity, 1}});
  this->expect_exact(Erfc, {{0, 1}, {-7, 2}, {kInfinity, 0}});
  this->expect_exact(Sin, {{kPi / 2, 1}, {-kPi / 2, -1}});
  this->expect_exact(Cos, {{0, 1}, {kPi, -1}, {2 * kPi, 1}});
  this->expect_exact(Asin, {{1, kPi / 2}});
  this->expect_exact(Acos, {{-1, kPi}, {0, kPi / 2}});
  this->expect_exact(Atan, {{1, kPi / 4}, {kInfinity, kPi / 2}});
  this->expect_exact(Atan2, {{0, kPi, -1}, {3, kPi / 4, 3}, {-2, -kPi / 2, 0}});
  this->expect_exact(Hypot, {{3, 5, 4}, {-5, 13, 12}, {0, 7, -7}});
}

TYPED_TEST(MathExactness, PowersOfTwoAndTen) {
  using L = Limits<TypeParam>;
  std::vector<typename TestFixture::Case> powers;
  std::vector<typename TestFixture::Case> logarithms;
  for (int n = L::min_exponent - L::digits; n < L::max_exponent; ++n) {
    powers.push_back({TypeParam(n), std::ldexp(TypeParam{1}, n)});
    logarithms.push_back({powers.back().expected, TypeParam(n)});
  }
  this->expect_exact(Exp2, powers);
  this->expect_exact(Log2, logarithms);

  logarithms.clear();
  for (int n = L::min_exponent10; n <= L::max_exponent10; ++n) {
    logarithms.push_back({TypeParam(std::pow(10.0L, n)), TypeParam(n)});
  }
  this->expect_exact(Log10, logarithms);
}

TYPED_TEST(MathExactness, WholePowersAndTheirRoots) {
  using T = TypeParam;
  std::vector<typename TestFixture::Case> powers;
  std::vector<typename TestFixture::Case> cubes;
  for (int whole = -2000; whole <= 2000; ++whole) {
    const T base = whole;
    T power = 1;
    for (int n = 0; n < 60 && std::abs(power) < 2 / Limits<T>::epsilon(); ++n) {
      powers.push_back({base, power, static_cast<T>(n)});
      if (n == 2) powers.push_back({power, std::abs(base), 0.5});
      if (n == 3) cubes.push_back({power, base});
      power *= base;
    }
  }
  for (int n = Limits<T>::min_exponent - Limits<T>::digits; n < Limits<T>::max_exponent; ++n) {
    powers.push_back({2, std::ldexp(T{1}, n), T(n)});
  }
  this->expect_exact(Pow, powers);
  this->expect_exact(Cbrt, cubes);
}

TEST(MathCost, FollowsTheExpansion) {
  ExprPool pool;
  const Expr narrow = pool.variable(DType::F32, {"x"});
  const Expr wide = pool.variable(DType::F64, {"x"});
  EXPECT_LE(math_cost(call(Exp, {narrow})), 20);
  EXPECT_EQ(math_cost(call(Pow, {narrow, like(narrow, 3)})), 2);
  EXPECT_LT(math_cost(call(Exp, {narrow})), math_cost(call(Exp, {wide})));
  EXPECT_LT(math_cost(call(Exp, {wide})), math_cost(call(Pow, {wide, wide})));
}

}  // namespace
}  // namespace opsmith
