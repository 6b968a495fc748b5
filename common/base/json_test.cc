#include "common/base/json.h"

#include <limits>

#include "nlohmann/json.hpp"
#include "proto/lane.pb.h"
#include "proto/status.pb.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;

TEST(Json, HasEveryFieldInTheSchemasOrderAndNumbersAsNumbers) {
  proto::VariantStatus variant;
  variant.set_state(proto::VariantStatus::OUT_OF_PATIENCE);
  variant.set_step(int64_t{1} << 40);
  proto::EvaluationResult& eval = *variant.mutable_eval();
  eval.set_loss(2);
  eval.set_accuracy(std::numeric_limits<double>::quiet_NaN());
  eval.mutable_metrics()->insert({{"c", 0.1 + 0.2}, {"a", 1e300}, {"b", 0}});

  EXPECT_EQ(ToJson(variant).dump(),
            R"({"name":"","settings":"","state":"out_of_patience","step":1099511627776,)"
            R"("train_loss":null,"eval":{"step":0,"examples":0,"loss":2.0,"accuracy":null,)"
            R"("metrics":{"a":1e+300,"b":0.0,"c":0.30000000000000004},)"
            R"("confusion":[],"ema":null},"digest":""})");
}

TEST(Json, LeavesOutAnEmptyMapAndSurvivesTextThatIsNotUtf8) {
  proto::JobStatus status;
  status.set_error("caf\xe9 is full");
  const Json json = ToJson(status);

  EXPECT_FALSE(json.contains("train_metrics"));
  EXPECT_EQ(json["workers"], Json::array());
  EXPECT_THAT(json["error"].get<std::string>(), Mentions("caf", "full"));
}

TEST(Json, ReadsAroundUnknownFieldsAndNamesThem) {
  proto::LaneMessage message;
  std::set<std::string> unknown;
  ASSERT_EQ(FromJson(R"({"extra": 1, "register": {"loaders": 2, "plan": {"trainExamples": 5,
                         "layout": {"tensors": [{"name": "w"}, {"colour": {"red": 1}}]},
                         "probe": {"settings": {"any": 1}}}}})",
                     message, &unknown),
            absl::OkStatus());

  EXPECT_THAT(unknown, ElementsAre("extra", "register.plan.layout.tensors.colour"));
  EXPECT_EQ(message.register_().loaders(), 2);
  EXPECT_EQ(message.register_().plan().layout().tensors_size(), 2);
  EXPECT_FALSE(FromJson(R"({"done": {"loss": "high"}})", message, &unknown).ok());
}

}  // namespace
}  // namespace tally
