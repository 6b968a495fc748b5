#include "tests/fuzz/parsers.h"

#include <random>

#include "tests/support/testing.h"

namespace tally::fuzz {
namespace {

std::string Damaged(std::string file, std::mt19937& random) {
  for (size_t hits = 1 + random() % 3; hits > 0 && !file.empty(); --hits) {
    const size_t at = random() % file.size();
    const size_t length = random() % 8;
    switch (random() % 8) {
      case 0:
        file.resize(at);
        break;
      case 1:
      case 2:
        file.erase(at, length);
        break;
      case 3:
      case 4:
        file.insert(at, file.substr(random() % file.size(), length));
        break;
      default:
        file[at] = static_cast<char>(random());
    }
  }
  return file;
}

TEST(Parsers, SurviveSeededDamageToTheirSamples) {
  static constexpr int kTrials = 5000;
  for (const Parser& parser : Parsers()) {
    for (const std::string& sample : parser.samples) {
      ASSERT_TRUE(parser.run(sample)) << parser.name;
      std::mt19937 random(1);
      int accepted = 0;
      for (int trial = 0; trial < kTrials; ++trial)
        accepted += parser.run(Damaged(sample, random)) ? 1 : 0;
      // Otherwise the damage reaches too little of the parser.
      EXPECT_TRUE(accepted > 0 && accepted < kTrials) << parser.name;
    }
  }
}

}  // namespace
}  // namespace tally::fuzz
