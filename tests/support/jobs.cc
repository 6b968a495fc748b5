#include "tests/support/jobs.h"

#include "absl/strings/str_cat.h"
#include "tests/support/testing.h"

namespace tally {

proto::Job SampleJob(const std::vector<std::string>& assignments) {
  return Must(JobFile::Load(WriteTestFile("job.yaml", kSampleJob), assignments)).job();
}

proto::Job JobWithModel(std::string_view input, std::string_view layers,
                        std::vector<std::string> assignments) {
  assignments.insert(assignments.begin(),
                     absl::StrCat("model={input: ", input, ", layers: [", layers, "]}"));
  return SampleJob(assignments);
}

}  // namespace tally
