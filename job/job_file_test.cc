#include "job/job_file.h"

#include "absl/strings/str_replace.h"
#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

absl::StatusOr<JobFile> LoadWith(std::string_view from, std::string_view to) {
  return JobFile::Load(WriteTestFile("job.yaml", absl::StrReplaceAll(kSampleJob, {{from, to}})));
}

std::string ErrorWith(std::string_view from, std::string_view to) {
  return InputErrorOf(LoadWith(from, to));
}

std::string ErrorOfSetting(const std::string& assignment) {
  return InputErrorOf(JobFile::Load(WriteTestFile("job.yaml", kSampleJob), {assignment}));
}

TEST(JobFile, FillsInPyTorchsDefaultsAndResolvesPaths) {
  const proto::Job job = SampleJob({"optimizer.kind=adamw"});
  EXPECT_EQ(job.optimizer().lr(), 0.001);
  EXPECT_EQ(job.optimizer().weight_decay(), 0.01);
  EXPECT_THAT(job.optimizer().betas(), ElementsAre(0.9, 0.999));
  EXPECT_EQ(SampleJob().optimizer().weight_decay(), 0);
  EXPECT_EQ(job.data().train().inputs(), TestFolder() / "x.npy");
}

TEST(JobFile, AMisspeltWordGetsItsLineAndASuggestion) {
  EXPECT_THAT(ErrorWith("optimizer", "optimiser"),
              Mentions("job.yaml:12:", "did you mean 'optimizer'?"));
  EXPECT_THAT(ErrorWith("features: 3", "featurs: 3"),
              Mentions("job.yaml:7:", "model.layers[2].linear", "'features'?"));
  EXPECT_THAT(ErrorWith("- relu", "- ReLU"), Mentions("job.yaml:6:", "'relu'?"));
  EXPECT_THAT(ErrorWith("cross_entropy", "crossentropy"),
              Mentions("job.yaml:8:", "'cross_entropy'?"));
  EXPECT_THAT(ErrorWith("adam", "shampoo"), Mentions("sgd, adam, adamw"));
}

TEST(JobFile, AWrongValueGetsItsLineAndCause) {
  EXPECT_THAT(ErrorWith("epochs: 1", "epochs: 1.5"), Mentions(":13:", "whole number", "'1.5'"));
  EXPECT_THAT(ErrorWith("epochs: 1", "epochs:"), Mentions(":13:", "found nothing"));
  EXPECT_THAT(ErrorWith("epochs: 1", "epochs: 0"), Mentions(":13:", "at least 1"));
  EXPECT_THAT(ErrorWith("epochs: 1", ""), Mentions("job.yaml: epochs: missing"));
  EXPECT_THAT(ErrorWith("kind: adam", "kind: adam, lr: nan"),
              Mentions(":12:", "expected a number"));
  EXPECT_THAT(ErrorWith("kind: adam", "kind: adam, momentum: 0.9"), Mentions(":12:", "is for sgd"));
  EXPECT_THAT(ErrorWith("slice: 4", "slice: 17"), Mentions(":11:", "larger than the global batch"));
  EXPECT_THAT(ErrorWith("slice: 4", "slice: 0"), Mentions(":11:", "at least 1"));
  EXPECT_THAT(ErrorWith("- relu", "- conv"), Mentions(":6:", "channels: missing"));
  EXPECT_THAT(ErrorWith("- relu", "- max_pool"), Mentions(":6:", "kernel: missing"));
  EXPECT_THAT(ErrorWith("- relu", "- dropout: 0.5"), Mentions(":6:", "{rate: ...}"));
  EXPECT_THAT(ErrorWith("- relu", "- dropout: {rate: 1}"), Mentions(":6:", "below 1"));
}

TEST(JobFile, NothingIsSilentlyOverruled) {
  EXPECT_THAT(ErrorWith("epochs: 1", "epochs: 1\nepochs: 2"), Mentions(":14:", "twice"));
  EXPECT_THAT(ErrorWith("epochs: 1", "epochs: 1\nsteps: 2"),
              Mentions(":14:", "cannot go together"));
  EXPECT_THAT(ErrorWith("epochs: 1", "epochs: 1\n---\nepochs: 2"), Mentions("second document"));
  EXPECT_THAT(ErrorWith("- relu", "- {relu: , tanh: }"), Mentions(":6:", "cannot go together"));
  EXPECT_THAT(ErrorWith("data:", "data:\n  dataset: fashion-mnist"),
              Mentions(":10:", "remove either"));
}

TEST(JobFile, BrokenFilesAreRefused) {
  EXPECT_THAT(ErrorWith("[4]", "[4"), Mentions("not valid YAML"));
  EXPECT_THAT(ErrorWith(kSampleJob, std::string(100'000, '[')), Mentions("not valid YAML"));
  EXPECT_THAT(ErrorWith(kSampleJob, std::string(5 << 20, '#')), Mentions("limit of 4 MiB"));
  EXPECT_THAT(InputErrorOf(JobFile::Load(TestFolder() / "none.yaml")),
              Mentions("none.yaml", "No such file"));
}

TEST(JobFile, AnEmptyFileIsCalledSo) {
  for (const char* text : {"", "\n", "# To do.\n", "---\n", "{}", "\xef\xbb\xbf"}) {
    EXPECT_THAT(ErrorWith(kSampleJob, text), Mentions("job.yaml is empty", "tally init"));
  }
  const Path empty = WriteTestFile("job.yaml", "");
  EXPECT_THAT(InputErrorOf(JobFile::Load(empty, {"epochs=2"})), Mentions("is empty"));
  EXPECT_THAT(ErrorWith(kSampleJob, "seed: 1"), Mentions("model.input: missing"));
}

TEST(JobFile, AWholeJobMayBeSetOnAnEmptyFile) {
  const JobFile file = Must(JobFile::Load(
      WriteTestFile("job.yaml", ""),
      {"model={input: [4], layers: [linear: {features: 3}]}", "loss=mse", "epochs=2",
       "data.train={inputs: x.npy, targets: y.npy}", "batch.global=16", "optimizer.kind=sgd"}));
  EXPECT_EQ(file.job().epochs(), 2);
}

TEST(JobFile, AliasesAreWrittenOut) {
  const proto::Job job =
      SampleJob({"model.layers=[&a {linear: {features: 4}}, &b {residual: {layers: [*a]}}, *b]"});
  EXPECT_EQ(job.model().layers(2).residual().layers(0).linear().features(), 4);
}

TEST(JobFile, ALongTextUnderManyAliasesIsRefusedBySize) {
  std::string list = absl::StrCat("[&a ", std::string(2 << 20, 'x'));
  for (int i = 0; i < 50'000; ++i) list += ", *a";
  EXPECT_THAT(ErrorWith("model:", absl::StrCat("model:\n  freeze: ", list, "]")),
              Mentions("job.yaml:3:", "aliases pass the limit of 8"));
  EXPECT_THAT(ErrorWith("epochs", absl::StrCat("sweep: {grid: {loss: ", list, "]}}\nepochs")),
              Mentions("job.yaml:13:", "aliases pass the limit of 8"));
}

TEST(JobFile, NestedAliasesInASetAreRefusedBySize) {
  std::string layers = "model.layers=[&l0 relu";
  for (int i = 1; i < 100; ++i) {
    absl::StrAppend(&layers, ", &l", i, " {residual: {layers: [*l", i - 1, ", *l", i - 1, "]}}");
  }
  const std::string error = ErrorOfSetting(layers + "]");
  EXPECT_THAT(error, Mentions("--set model.layers=", "aliases pass the limit of 8"));
  EXPECT_LT(error.size(), 400);
}

TEST(JobFile, DamageFromPastingIsNamed) {
  EXPECT_THAT(ErrorWith("\n  ", "\n\t"), Mentions("tabs"));
  EXPECT_THAT(ErrorWith("seed: ", "seed:\u00a0"), Mentions("non-breaking spaces"));
  EXPECT_THAT(ErrorWith("seed", "```yaml\nseed"), Mentions("backticks"));
  EXPECT_THAT(ErrorWith("\n", "\r"), Mentions("line ends"));
}

TEST(JobFile, ReadsAFileAsWindowsSavesIt) {
  const proto::Job clean = SampleJob();
  std::string utf16 = "\xff\xfe";
  for (const char c : kSampleJob) utf16 += {c, '\0'};
  EXPECT_THAT(JobDifferences(clean, Must(LoadWith("\n", " \r\n")).job()), IsEmpty());
  EXPECT_THAT(JobDifferences(clean, Must(LoadWith("seed", "\xef\xbb\xbfseed")).job()), IsEmpty());
  EXPECT_THAT(JobDifferences(clean, Must(LoadWith(kSampleJob, utf16)).job()), IsEmpty());
}

TEST(JobFile, SetReplacesOneField) {
  const proto::Job job =
      SampleJob({"steps=5", "model.layers[0].linear.features=9", "model.layers.2.linear.bias=false",
                 "optimizer.betas=[0.5, 0.6]", "batch.slice="});
  EXPECT_FALSE(job.has_epochs());
  EXPECT_EQ(job.steps(), 5);
  EXPECT_EQ(job.model().layers(0).linear().features(), 9);
  EXPECT_FALSE(job.model().layers(2).linear().bias());
  EXPECT_THAT(job.optimizer().betas(), ElementsAre(0.5, 0.6));
  EXPECT_EQ(job.batch().slice(), 16);
}

TEST(JobFile, AWrongSetBlamesTheFlag) {
  EXPECT_THAT(ErrorOfSetting("optimizer.lrr=1"), Mentions("--set optimizer.lrr=1:", "'lr'?"));
  EXPECT_THAT(ErrorOfSetting("optimizer.lr=-1"), Mentions("--set optimizer.lr=-1:", "negative"));
  EXPECT_THAT(ErrorOfSetting("optimizer={kind: sgd, nesterov: true}"),
              Mentions("--set optimizer=", "momentum"));
  EXPECT_THAT(ErrorOfSetting("optimizer={lr: 1}"), Mentions("--set optimizer=", "kind: missing"));
  EXPECT_THAT(ErrorOfSetting("model.layers[3].linear.bias=no"), Mentions("index from 0 to 2"));
  EXPECT_THAT(ErrorOfSetting("epochs"), Mentions("KEY=VALUE"));
}

TEST(JobFile, ThePrintedJobReadsBackTheSame) {
  const proto::Job job =
      SampleJob({"model.layers=[conv: {channels: 2, kernel: [1, 3]}, batch_norm, tanh, dropout]",
                 "optimizer.lr=0.30000000000000004", "seed=18446744073709551615",
                 "data.train.inputs='a: b #c.npy'", "data.normalize={std: 2}"});
  EXPECT_THAT(JobDifferences(job, Must(LoadWith(kSampleJob, PrintYaml(job))).job()), IsEmpty());
}

TEST(JobFile, DifferencesNameTheFields) {
  EXPECT_THAT(JobDifferences(SampleJob(), SampleJob({"optimizer.lr=0.5"})),
              ElementsAre("optimizer.lr: 0.001 -> 0.5"));
}

}  // namespace
}  // namespace tally
