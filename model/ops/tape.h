#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <utility>
#include <vector>

namespace tally::reference {

// A place on a tape.
using Number = size_t;
using Numbers = std::vector<Number>;

// A reference is written forward only, on numbers that record their own derivatives. So the
// backward passes under test are checked against something that shares no reasoning with them.
class Tape {
 public:
  struct Term {
    Number number;
    double derivative;
  };

  Number Make(double value, std::vector<Term> terms = {}) {
    entries_.push_back({value, std::move(terms)});
    return entries_.size() - 1;
  }
  double operator[](Number number) const { return entries_[number].value; }

  Number Sum(const Numbers& numbers, double scale = 1) {
    double sum = 0;
    std::vector<Term> terms;
    for (const Number number : numbers) {
      sum += (*this)[number];
      terms.push_back({number, scale});
    }
    return Make(scale * sum, std::move(terms));
  }
  Number Minus(Number a, Number b) { return Make((*this)[a] - (*this)[b], {{a, 1}, {b, -1}}); }
  Number Times(Number a, Number b) {
    return Make((*this)[a] * (*this)[b], {{a, (*this)[b]}, {b, (*this)[a]}});
  }
  Number Exp(Number a) { return Make(std::exp((*this)[a]), {{a, std::exp((*this)[a])}}); }
  Number Log(Number a) { return Make(std::log((*this)[a]), {{a, 1 / (*this)[a]}}); }
  Number Power(Number a, double p) {
    return Make(std::pow((*this)[a], p), {{a, p * std::pow((*this)[a], p - 1)}});
  }
  Number Sigmoid(Number a) { return Power(Sum({Make(1), Exp(Sum({a}, -1))}), -1); }

  Number Tanh(Number a) {
    const double y = std::tanh((*this)[a]);
    return Make(y, {{a, 1 - y * y}});
  }
  Number Erf(Number a) {
    const double x = (*this)[a];
    return Make(std::erf(x), {{a, 2 * std::numbers::inv_sqrtpi * std::exp(-x * x)}});
  }
  // The sum of a[i * a_step] * b[i * b_step].
  Number Dot(int64_t count, const Number* a, int64_t a_step, const Number* b, int64_t b_step) {
    double sum = 0;
    std::vector<Term> terms;
    for (int64_t i = 0; i < count; ++i) {
      const Number left = a[i * a_step];
      const Number right = b[i * b_step];
      sum += (*this)[left] * (*this)[right];
      terms.insert(terms.end(), {{left, (*this)[right]}, {right, (*this)[left]}});
    }
    return Make(sum, std::move(terms));
  }
  Numbers Softmax(Numbers xs) {
    for (Number& x : xs) x = Exp(x);
    if (xs.empty()) return xs;
    const Number inverse = Power(Sum(xs), -1);
    for (Number& x : xs) x = Times(x, inverse);
    return xs;
  }
  // The mean of the numbers, and that of their squared distances from it.
  std::pair<Number, Number> Moments(Numbers xs) {
    const double share = 1 / static_cast<double>(xs.size());
    const Number mean = Sum(xs, share);
    for (Number& x : xs) x = Times(Minus(x, mean), Minus(x, mean));
    return {mean, Sum(xs, share)};
  }
  Number Standardize(Number x, Number mean, Number variance, double eps) {
    return Times(Minus(x, mean), Power(Sum({variance, Make(eps)}), -0.5));
  }

  // The derivative of `result` by every number.
  std::vector<double> Differentiate(Number result) const {
    std::vector<double> derivatives(entries_.size());
    derivatives[result] = 1;
    for (Number number = result + 1; number-- > 0;) {
      for (const Term& term : entries_[number].terms) {
        derivatives[term.number] += derivatives[number] * term.derivative;
      }
    }
    return derivatives;
  }

 private:
  struct Entry {
    double value;
    std::vector<Term> terms;
  };
  std::vector<Entry> entries_;
};

}  // namespace tally::reference
