#include "job/sweep.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "common/base/errors.h"
#include "common/base/text.h"
#include "common/numbers/layout.h"
#include "common/numbers/portable_math.h"
#include "common/numbers/random.h"
#include "job/checker.h"
#include "job/data_rules.h"
#include "job/embedding_rules.h"
#include "job/job_rules.h"
#include "job/metric_rules.h"
#include "job/model_file.h"
#include "job/yaml_proto.h"

namespace tally {
namespace {

using proto::Sweep;
using Settings = google::protobuf::RepeatedPtrField<Sweep::Setting>;

constexpr int kMaxVariants = 1000;
constexpr size_t kMaxName = 100;
// Each variant has a whole job, and all of them go to a worker in one message.
constexpr int64_t kMaxBytes = 64 << 20;
constexpr std::array<std::string_view, 8> kVariable = {
    "optimizer",       "seed",          "model",        "loss",
    "label_smoothing", "class_weights", "on_nonfinite", "conv_algorithm"};

// A variant as it is asked for. Many may share a value, so those are not copied.
struct Request {
  std::string name;
  std::vector<absl::Cord> assignments;
};

bool IsNameLetter(char c) { return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_'; }

absl::Cord Assignment(const Sweep::Setting& setting, std::string_view value) {
  return absl::Cord(absl::StrCat(setting.key(), "=", value));
}

std::vector<absl::Cord> Assignments(const Sweep::Setting& setting,
                                    absl::Span<const std::string> values) {
  std::vector<absl::Cord> assignments;
  for (const std::string& value : values) assignments.push_back(Assignment(setting, value));
  return assignments;
}

void CheckKeys(const Settings& settings, std::string_view field, const Checker& check) {
  std::set<std::string> seen;
  for (const Sweep::Setting& setting : settings) {
    const std::string_view key = setting.key();
    check.That(seen.emplace(key).second, field, Quoted(key), " is given twice; remove one");
    check.That(std::ranges::count(kVariable, key.substr(0, key.find_first_of(".["))) > 0, field,
               Quoted(key),
               " cannot vary: variants share one pass over the data, and so its batches and its "
               "length. They may differ in ",
               absl::StrJoin(kVariable, ", "));
  }
}

// "lr-0.001" if the value is a word or a number, and otherwise "layers-2" for the second.
std::string NamePiece(std::string_view key, const std::string& value, size_t index) {
  const bool is_word = value.size() <= 24 && std::ranges::all_of(value, IsNameLetter);
  return absl::StrCat(key.substr(key.rfind('.') + 1), "-",
                      is_word ? value : absl::StrCat(index + 1));
}

// Gives each its number, as wide as the last, unless all have good names of their own.
void EnsureNames(std::vector<Request>& requests) {
  std::set<std::string> names;
  for (const auto& [name, unused] : requests) {
    if (!name.empty() && name.size() <= kMaxName && std::ranges::all_of(name, IsNameLetter))
      names.insert(name);
  }
  if (names.size() == requests.size()) return;
  const size_t width = absl::StrCat(requests.size()).size();
  for (size_t i = 0; i < requests.size(); ++i)
    requests[i].name = absl::StrFormat("v%0*d", width, i + 1);
}

std::vector<Request> Grid(const Settings& grid, const Checker& check) {
  CheckKeys(grid, "grid", check);
  std::vector<Request> requests(1);
  for (const Sweep::Setting& axis : grid) {
    const auto values = SplitYamlList(axis.value()).value_or(std::vector<std::string>());
    check.That(!values.empty(), "grid", Quoted(axis.key()),
               " needs a list of values, such as [1, 2]");
    const bool fits = requests.size() * values.size() <= kMaxVariants;
    check.That(fits, "grid", "the limit is ", kMaxVariants, " variants; use 'random' to try some");
    if (!fits) return {};
    const std::vector<absl::Cord> assignments = Assignments(axis, values);
    for (const Request& stem : std::exchange(requests, {})) {
      for (size_t i = 0; i < values.size(); ++i) {
        Request& request = requests.emplace_back(stem);
        absl::StrAppend(&request.name, stem.name.empty() ? "" : "_",
                        NamePiece(axis.key(), values[i], i));
        request.assignments.push_back(assignments[i]);
      }
    }
  }
  EnsureNames(requests);
  return requests;
}

std::vector<Request> Listed(const Sweep& sweep, const Checker& check) {
  check.That(sweep.variants_size() <= kMaxVariants, "variants", "the limit is ", kMaxVariants);
  std::vector<Request> requests;
  std::set<std::string> names;
  for (const Sweep::Variant& variant : sweep.variants()) {
    const Checker within = check.Within(absl::StrCat("variants[", requests.size(), "]"));
    const std::string& name = variant.name();
    within.Given(!name.empty(), "name", "small");
    within.That(name.size() <= kMaxName && absl::ascii_isalnum(name[0]) &&
                    std::ranges::all_of(name, IsNameLetter),
                "name", "it names a folder; start with a letter or a digit, and use at most ",
                kMaxName, " of those, '.', '-' and '_'");
    within.That(names.insert(absl::AsciiStrToLower(name)).second, "name",
                "another variant has this one; change it");
    CheckKeys(variant.set(), "set", within);
    Request& request = requests.emplace_back(name);
    for (const Sweep::Setting& setting : variant.set())
      request.assignments.push_back(Assignment(setting, setting.value()));
  }
  return requests;
}

// As YAML, or empty if it is no proper range. A real number gets four digits, so that people can
// read it and type it.
std::string Draw(const Sweep::Range& range, const Random& random) {
  const auto is_pair = [](const auto& ends) { return ends.size() == 2 && ends[0] <= ends[1]; };
  if (range.uniform_size() + range.log_uniform_size() + range.whole_size() == 2) {
    const double share = random.Uniform(0);
    if (const auto& ends = range.uniform(); is_pair(ends)) {
      return absl::StrFormat("%.4g", ends[0] + share * (ends[1] - ends[0]));
    }
    if (const auto& ends = range.log_uniform(); is_pair(ends) && ends[0] > 0) {
      const double least = portable::Log(ends[0]);
      return absl::StrFormat("%.4g",
                             portable::Exp(least + share * (portable::Log(ends[1]) - least)));
    }
    if (const auto& ends = range.whole(); is_pair(ends) && ends[0] >= 0) {
      return absl::StrCat(ends[0] +
                          random.Bits(0) % (static_cast<uint64_t>(ends[1] - ends[0]) + 1));
    }
  }
  return "";
}

// Adds to each request its draw for the setting at this place.
void DrawAll(const Sweep::Setting& setting, int place, uint64_t seed, absl::Span<Request> requests,
             const Checker& check) {
  const std::vector<absl::Cord> choices =
      Assignments(setting, SplitYamlList(setting.value()).value_or(std::vector<std::string>()));
  Sweep::Range range;
  FieldOrigins unused;
  if (!ParseYaml(setting.value(), "", range, unused).ok()) range.Clear();
  for (int i = 0; std::cmp_less(i, requests.size()); ++i) {
    const Random random(seed, Random::Purpose::kSweep, {i, place});
    if (!choices.empty()) {
      requests[i].assignments.push_back(choices[random.Bits(0) % choices.size()]);
      continue;
    }
    const std::string value = Draw(range, random);
    check.That(!value.empty(), "ranges", Quoted(setting.key()),
               " needs a list to choose from, or one of 'uniform', 'log_uniform' (above 0) and "
               "'whole' (from 0) with [least, most], as in {log_uniform: [0.0001, 0.01]}");
    requests[i].assignments.push_back(Assignment(setting, value));
  }
}

std::vector<Request> Drawn(const Sweep::Random& random, uint64_t seed, const Checker& check) {
  check.Given(random.has_count(), "count", "8");
  check.Whole(random.count(), "count", 1, kMaxVariants);
  check.Given(!random.ranges().empty(), "ranges", "{optimizer.lr: {log_uniform: [0.0001, 0.01]}}");
  CheckKeys(random.ranges(), "ranges", check);
  std::vector<Request> requests(std::clamp<int64_t>(random.count(), 0, kMaxVariants));
  for (int place = 0; place < random.ranges_size(); ++place)
    DrawAll(random.ranges(place), place, seed, absl::MakeSpan(requests), check);
  EnsureNames(requests);
  return requests;
}

// `job` is what the variants share. Paths start from `folder`.
absl::StatusOr<proto::Job> JobOf(const Request& request, proto::Job job,
                                 const std::string& folder) {
  const Sizes input = job.model().input();
  const std::string file = job.model().file();
  FieldOrigins unused;
  for (const absl::Cord& assignment : request.assignments) {
    RETURN_IF_ERROR(AssignYaml(std::string(assignment), job, unused, /*prefix=*/""));
  }
  proto::Model& model = *job.mutable_model();
  if (model.input().empty()) *model.mutable_input() = input;
  if (model.file() != file) {
    model.clear_graph();
    RETURN_IF_ERROR(ResolveModelFile(folder, model));
  }
  RETURN_IF_ERROR(ResolveJob(job));
  RETURN_IF_ERROR(MakeAbsolute(folder, model));
  return job;
}

void ResolveRanking(Sweep& sweep, absl::Span<const proto::Variant> variants, const Checker& check) {
  const proto::Job& first = variants[0].job();
  bool has_accuracy = HasEvaluation(first.data());
  bool has_one_loss = true;
  for (const proto::Variant& variant : variants) {
    const proto::Job& job = variant.job();
    has_accuracy = has_accuracy && job.loss() != proto::Job::MSE;
    has_one_loss = has_one_loss && job.loss() == first.loss() &&
                   job.label_smoothing() == first.label_smoothing() &&
                   std::ranges::equal(job.class_weights(), first.class_weights());
    check.That(std::ranges::equal(job.model().input(), first.model().input()), "",
               "variants share their batches, so they need the same 'model.input'");
    check.That(job.model().preset().context() == first.model().preset().context(), "",
               "variants share their batches, so they need the same 'context'");
  }
  if (sweep.rank_by() == proto::Job::MEASURE_UNSPECIFIED) {
    const bool by_loss = !has_accuracy || (first.keep_best() == proto::Job::LOSS && has_one_loss);
    sweep.set_rank_by(by_loss ? proto::Job::LOSS : proto::Job::ACCURACY);
    if (first.keep_best() == proto::Job::F1 || first.keep_best() == proto::Job::AUC)
      sweep.set_rank_by(first.keep_best());
  }
  CheckIsAmongMetrics(first, sweep.rank_by(), "rank_by", check);
  check.That(sweep.rank_by() == proto::Job::LOSS || has_accuracy, "rank_by",
             "accuracy needs evaluation, and another loss than mse; write 'rank_by: loss'");
  if (!sweep.has_halving()) return;
  check.That(HasEvaluation(first.data()), "halving",
             "needs evaluation; add 'eval: {fraction: 0.1}' to 'data'");
  check.That(sweep.rank_by() != proto::Job::LOSS || has_one_loss, "halving",
             "cannot compare different losses; rank by accuracy, or remove it");
  Sweep::Halving& halving = *sweep.mutable_halving();
  if (!halving.has_every_epochs()) halving.set_every_epochs(1);
  if (!halving.has_keep()) halving.set_keep(0.5);
  check.Whole(halving.every_epochs(), "halving.every_epochs", 1);
  check.That(halving.keep() > 0 && halving.keep() < 1, "halving.keep",
             "must be above 0 and below 1, not ", halving.keep());
}

}  // namespace

absl::StatusOr<std::vector<proto::Variant>> ResolveSweep(proto::Job& job) {
  absl::Status first_error;
  const Checker check("sweep", first_error);
  const Sweep& sweep = job.sweep();
  check.That(std::ranges::count(
                 std::array{!sweep.grid().empty(), !sweep.variants().empty(), sweep.has_random()},
                 true) == 1,
             "", "give exactly one of 'grid', 'variants' and 'random'");
  const std::vector<Request> requests =
      sweep.has_random()     ? Drawn(sweep.random(), job.seed(), check.Within("random"))
      : sweep.grid().empty() ? Listed(sweep, check)
                             : Grid(sweep.grid(), check);
  RETURN_IF_ERROR(first_error);

  job.mutable_data()->set_seed(DataSeed(job));
  proto::Job shared = job;
  shared.clear_sweep();
  std::vector<proto::Variant> variants;
  int64_t bytes = 0;
  for (const Request& request : requests) {
    absl::StatusOr<proto::Job> own = JobOf(request, shared, sweep.folder());
    if (!own.ok()) return InVariant(request.name, own.status());
    if (HasIds(*own)) {
      return FieldError(
          "sweep", "does not go with embedding tables; train each variant on its own, with --set");
    }
    proto::Variant& variant = variants.emplace_back();
    variant.set_name(request.name);
    variant.set_settings(absl::StrJoin(request.assignments, ", ", absl::StreamFormatter()));
    *variant.mutable_job() = *std::move(own);
    bytes += static_cast<int64_t>(variant.ByteSizeLong());
    if (bytes > kMaxBytes) {
      return FieldError("sweep", "written out, its variants' jobs pass the limit of ",
                        Bytes(kMaxBytes), "; sweep fewer at a time");
    }
  }
  const proto::Job& first = variants[0].job();
  *job.mutable_data() = first.data();
  *job.mutable_batch() = first.batch();
  job.set_reproducible(first.reproducible());
  job.set_keep_best(first.keep_best());
  ResolveRanking(*job.mutable_sweep(), variants, check);
  RETURN_IF_ERROR(first_error);
  return variants;
}

absl::Status InVariant(std::string_view name, const absl::Status& error) {
  if (error.ok() || name.empty()) return error;
  absl::Status named = Prefixed(absl::StrCat("variant ", name), error);
  error.ForEachPayload(
      [&](std::string_view type, const absl::Cord& payload) { named.SetPayload(type, payload); });
  return named;
}

absl::StatusOr<int> FindVariant(const std::string& name, absl::Span<const std::string> names) {
  if (names.empty()) return InputError("this job is no sweep; remove --variant");
  const auto* found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  return InputError("the sweep has no variant ", Quoted(name), "; ",
                    Suggest(name.substr(0, kMaxName), names));
}

}  // namespace tally
