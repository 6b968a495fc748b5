#include "job/preset_rules.h"

#include <string>
#include <vector>

#include "job/job_file.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

absl::StatusOr<JobFile> Load(const std::string& preset, std::vector<std::string> changes = {}) {
  changes.insert(changes.begin(), {"model={preset: {" + preset + "}}", "data={train: {text: a}}"});
  return JobFile::Load(WriteTestFile("job.yaml", kSampleJob), changes);
}

TEST(Presets, HaveTheDefaultsOfHuggingFace) {
  const proto::Model::Preset gpt2 = Must(Load("name: gpt2")).job().model().preset();
  EXPECT_EQ(gpt2.vocabulary(), 50257);
  EXPECT_EQ(gpt2.positions(), 1024);
  EXPECT_EQ(gpt2.feedforward(), 3072);
  EXPECT_EQ(gpt2.dropout(), 0.1);
  const proto::Model::Preset llama =
      Must(Load("name: llama, width: 4096, heads: 32, depth: 32")).job().model().preset();
  EXPECT_EQ(llama.feedforward(), 11008);
  EXPECT_EQ(llama.kv_heads(), 32);
  EXPECT_FALSE(llama.tied());
}

TEST(Presets, RefuseSizesThatDoNotFit) {
  const auto error = [](const std::string& preset) { return InputErrorOf(Load(preset)); };
  EXPECT_THAT(error("name: gpt2, heads: 5"), Mentions("heads", "768", "5 equal"));
  EXPECT_THAT(error("name: gpt2, kv_heads: 2"), Mentions("kv_heads", "not for gpt2"));
  EXPECT_THAT(error("name: gpt2, context: 9, positions: 8"), Mentions("positions", "below"));
  EXPECT_THAT(error("name: gpt2, depth: 1001"), Mentions("depth", "at most 1000"));
  EXPECT_THAT(error("name: llama"), Mentions("width", "missing"));
  EXPECT_THAT(error("name: llama, width: 9, heads: 3, depth: 1"), Mentions("even width"));
  EXPECT_THAT(error("name: llama, width: 8, heads: 4, kv_heads: 3, depth: 1"),
              Mentions("kv_heads", "divide"));
}

TEST(Presets, ALanguageModelRefusesWhatItWouldIgnore) {
  for (const std::string change :
       {"label_smoothing=0.1", "loss=mse", "model.input=[4]", "data.normalize={mean: 1}",
        "data.augment=[mixup]", "data.balance=classes"}) {
    EXPECT_THAT(InputErrorOf(Load("name: gpt2", {change})),
                Mentions(change.substr(0, change.find('=')), "language model"));
  }
  EXPECT_THAT(InputErrorOf(Load("name: gpt2", {"data.eval={fraction: 0.1}", "metrics=[f1]"})),
              Mentions("f1", "perplexity"));
  EXPECT_THAT(InputErrorOf(Load("name: gpt2", {"data={dataset: mnist}"})), Mentions("text: train"));
  EXPECT_THAT(InputErrorOf(Load("name: resnet18")), Mentions("for language models"));
}

}  // namespace
}  // namespace tally
