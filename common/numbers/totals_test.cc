#include "common/numbers/totals.h"

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "google/protobuf/text_format.h"
#include "proto/totals.pb.h"

namespace tally {
namespace {

Totals SliceWith(const std::string& changes) {
  auto parsed = std::make_shared<proto::Changes>();
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(changes, parsed.get()));
  return {.examples = 4, .changes = changes.empty() ? nullptr : parsed};
}

TEST(TotalsTest, SlicesAgreeOnASettingThatOnlyTheirLibmRoundsApart) {
  const Totals sum = SliceWith("state {key: 'lr' value: 0.1}") +
                     SliceWith("state {key: 'lr' value: 0.10000000000000002}");
  EXPECT_EQ(sum.State(), (LoopState{{"lr", 0.1}}));
}

TEST(TotalsTest, ADisagreementReachesTheRootFromEitherSide) {
  const Totals set = SliceWith("settings {key: 'lr' value: 0.1}");
  for (const Totals& other : {SliceWith(""), SliceWith("settings {key: 'lr' value: 0.1001}")}) {
    EXPECT_EQ(((set + other) + set).changes->on_number(), "lr");
    EXPECT_EQ((set + (other + set)).changes->on_number(), "lr");
  }
  const Totals written = SliceWith("writes {key: 3 value {data: 'a'}}");
  EXPECT_FALSE((written + written).changes->has_on_tensor());
  EXPECT_EQ((written + SliceWith("")).changes->on_tensor(), 3);
  EXPECT_EQ((written + SliceWith("writes {key: 3 value {data: 'b'}}")).changes->on_tensor(), 3);
}

TEST(TotalsTest, OnlySlicesThatMoveACounterHaveASayInIt) {
  const Totals twice = SliceWith("increments {key: 5 value: 2}");
  Totals other = SliceWith("");
  EXPECT_EQ((other + twice).changes->on_tensor(), 5);
  other.absent[5] = other.examples;
  EXPECT_EQ((other + twice).Increment(5), 2);
  EXPECT_EQ((twice + other + twice).Increment(5), 2);
}

}  // namespace
}  // namespace tally
