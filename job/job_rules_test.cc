#include "job/job_rules.h"

#include <string>
#include <utility>
#include <vector>

#include "tests/support/jobs.h"
#include "tests/support/testing.h"

namespace tally {
namespace {

std::string ErrorOf(const std::string& assignment) {
  return InputErrorOf(JobFile::Load(WriteTestFile("job.yaml", kSampleJob), {assignment}));
}

TEST(JobRules, ASettingThatCannotApplyIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"optimizer={kind: adagrad, momentum: 0.9}", "momentum: is for sgd, rmsprop"},
      {"optimizer.alpha=0.9", "alpha: is for rmsprop"},
      {"optimizer.schedule={kind: step}", "every_epochs: missing"},
      {"optimizer.schedule={kind: cosine, gamma: 0.5}", "are for 'kind: step'"},
      {"optimizer.schedule={warmup_steps: 1, warmup_epochs: 1}", "cannot go together"},
      {"optimizer.groups={match: a}", "weight_decay: missing"},
      {"optimizer.groups={match: *.bias}", "put quotes around a pattern"},
      {"optimizer.clip_grad_norm=0", "must be above 0"},
      {"class_weights=[1, 0, 1]", "class_weights: each must be"},
      {"patience=2", "patience: needs evaluation"},
      {"model.preset={name: resnet18}", "cannot go with 'layers'"},
      {"model.new_head=true", "goes with 'init_from'"},
      {"model.init_from=https://example.invalid/w", "checksum"},
      {"model.layers=&self [residual: {layers: *self}]", "nested more than"},
      {"model.input=[1], 2", "a stray mark"},
      {"data.train.table=t.csv", "a table takes 'target'"},
      {"data.train={images: pets}", "image files give"},
      {"data.eval={fraction: 1}", "below 1"},
      {"data.augment=random_flip", "is for images"},
  };
  for (const auto& [assignment, cause] : cases) EXPECT_THAT(ErrorOf(assignment), Mentions(cause));
}

}  // namespace
}  // namespace tally
