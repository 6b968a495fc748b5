#include "cli/views/status_view.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/views/columns.h"
#include "common/base/text.h"
#include "server/results/evaluation.h"
#include "server/results/ranking.h"

namespace tally {
namespace {

using Row = std::vector<std::string>;

std::string Clock(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

// Those that are known of: step, epoch, loss, rate and time left.
Row Figures(const proto::JobStatus& status) {
  Row figures = {absl::StrCat("step ", status.step(), "/", status.steps()),
                 absl::StrCat("epoch ", status.epoch(), "/", status.epochs())};
  if (status.has_train_loss()) figures.push_back(absl::StrFormat("loss %.4g", status.train_loss()));
  if (status.has_examples_per_second()) {
    figures.push_back(
        absl::StrCat(Grouped(std::llround(status.examples_per_second())), " examples/s"));
  }
  if (status.has_seconds_left() && status.state() == proto::JobStatus::TRAINING) {
    figures.push_back(absl::StrCat(Clock(status.seconds_left()), " left"));
  }
  return figures;
}

std::string Waiting(const proto::JobStatus& status) {
  return absl::StrCat("waiting for ", Printable(status.waiting_for()));
}

std::string Ago(double seconds) {
  return seconds < 60 ? absl::StrFormat("%.1f s ago", seconds) : Clock(seconds) + " ago";
}

std::string EmbeddingsTable(const proto::JobStatus& status) {
  std::vector<Row> rows = {
      {"embedding table", "features", "rows", "memory", "touched", "counted ids"}};
  for (const proto::EmbeddingStatus& table : status.embeddings()) {
    rows.push_back({Printable(table.name()), Grouped(table.features()), Grouped(table.rows()),
                    Bytes(table.bytes()), Grouped(table.touched_rows()),
                    Grouped(table.counted_ids())});
  }
  return Columns(rows);
}

std::string ServerTable(const proto::JobStatus& status) {
  std::vector<Row> rows = {
      {"server", "address", "connected", "heard", "chunks", "weights", "version", "memory"}};
  for (const proto::ServerStatus& server : status.servers()) {
    rows.push_back({absl::StrCat(server.shard()), server.address(),
                    server.connected() ? "yes" : "no",
                    server.has_last_heard_seconds() ? Ago(server.last_heard_seconds()) : "never",
                    Grouped(server.chunks()), Bytes(server.bytes()), absl::StrCat(server.version()),
                    server.memory() > 0 ? Bytes(server.memory()) : "-"});
  }
  return Columns(rows);
}

std::string WorkerTable(const proto::JobStatus& status) {
  std::vector<Row> rows = {{"worker", "name", "connected", "heard", "lanes", "examples/s",
                            "slices/step", "slices used", "class"}};
  for (const proto::WorkerStatus& worker : status.workers()) {
    rows.push_back({absl::StrCat(worker.id()), worker.name(), worker.connected() ? "yes" : "no",
                    Ago(worker.last_heard_seconds()), absl::StrCat(worker.lanes()),
                    worker.has_examples_per_second()
                        ? Grouped(std::llround(worker.examples_per_second()))
                        : "-",
                    worker.benched() ? "benched" : Grouped(worker.share()),
                    Grouped(worker.slices()), worker.class_()});
  }
  return Columns(rows);
}

std::string EventTable(const proto::JobStatus& status) {
  static constexpr int kShown = 8;
  std::vector<Row> rows = {{"when", "event"}};
  for (int i = std::max(0, status.events_size() - kShown); i < status.events_size(); ++i) {
    rows.push_back({Ago(status.events(i).seconds_ago()), status.events(i).text()});
  }
  return Columns(rows);
}

// "loss  2.3 █▅▃▂▁ 0.31".
std::string Sparkline(std::string_view label,
                      const google::protobuf::RepeatedPtrField<proto::Curve::Point>& points) {
  static constexpr std::array kLevels = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  static constexpr int kWidest = 48;
  if (points.size() < 2) return "";
  const int width = std::min(points.size(), kWidest);
  std::vector<double> values(width);
  for (int i = 0; i < width; ++i) values[i] = points[i * (points.size() - 1) / (width - 1)].value();
  const auto [low, high] = std::ranges::minmax(values);
  std::string line = absl::StrFormat("%-9s %9.4g ", label, values.front());
  for (const double value : values) {
    const double height = (value - low) / (high - low);
    line += kLevels[std::isfinite(height) ? std::lround(height * (kLevels.size() - 1)) : 0];
  }
  return absl::StrFormat("%s %.4g\n", line, values.back());
}

// "lr 0.001, gradient norm 1.2", and what a program has logged. Empty before the first step.
std::string LatestFigures(const proto::JobStatus& status) {
  Row figures;
  if (status.has_lr()) figures.push_back(absl::StrFormat("lr %.4g", status.lr()));
  if (status.has_gradient_norm())
    figures.push_back(absl::StrFormat("gradient norm %.4g", status.gradient_norm()));
  for (const auto& [name, value] : std::map(status.logged().begin(), status.logged().end()))
    figures.push_back(absl::StrFormat("%s %.4g", Printable(name), value));
  return figures.empty() ? "" : absl::StrJoin(figures, ", ") + "\n";
}

// Those of the job, or of the variant that leads.
std::string Curves(const proto::JobStatus& status) {
  const std::string leader = status.variants().empty() ? "" : status.variants(0).name();
  const auto curve = std::ranges::find(status.curves(), leader, &proto::Curve::variant);
  if (curve == status.curves().end()) return "";
  const std::string lines = Sparkline("loss", curve->loss()) +
                            Sparkline("eval loss", curve->eval_loss()) +
                            Sparkline("accuracy", curve->accuracy());
  return lines.empty() ? "" : "\n" + lines;
}

}  // namespace

bool IsOver(const proto::JobStatus& status) {
  return status.state() != proto::JobStatus::WAITING &&
         status.state() != proto::JobStatus::TRAINING;
}

std::string ProgressLine(const proto::JobStatus& status) {
  if (status.state() == proto::JobStatus::WAITING) return Waiting(status);
  return absl::StrJoin(Figures(status), ", ");
}

std::string ProgressBar(const proto::JobStatus& status, int columns) {
  static constexpr int kNarrowest = 10;
  static constexpr int kWidest = 30;
  if (status.state() == proto::JobStatus::WAITING) return Waiting(status).substr(0, columns);

  const double done = status.steps() == 0 ? 1
                                          : static_cast<double>(status.step()) /
                                                static_cast<double>(status.steps());
  Row figures = Figures(status);
  const auto text = [&] {
    return absl::StrFormat("] %3d%%  %s", static_cast<int>(100 * done),
                           absl::StrJoin(figures, "  "));
  };
  const auto room = [&] { return columns - 1 - static_cast<int>(text().size()); };
  while (room() < kNarrowest && !figures.empty()) figures.erase(figures.begin());
  const int width = std::clamp(room(), 0, kWidest);
  std::string bar(static_cast<size_t>(done * width), '#');
  bar.resize(width, '-');
  return absl::StrCat("[", bar, text()).substr(0, columns);
}

std::string StepTimeLine(const proto::StepTime& time) {
  const double all = time.data() + time.compute() + time.push() + time.wait() + time.apply();
  const auto share = [&](double seconds) { return std::lround(100 * seconds / all); };
  return absl::StrFormat(
      "a step takes %s: data %d%%, compute %d%%, push %d%%, wait %d%%, apply %d%%; the bottleneck "
      "is %s (%s)",
      all < 1 ? absl::StrFormat("%.3g ms", 1e3 * all) : absl::StrFormat("%.1f s", all),
      share(time.data()), share(time.compute()), share(time.push()), share(time.wait()),
      share(time.apply()), Printable(time.bottleneck()), Printable(time.remedy()));
}

std::string RankingTable(const proto::JobStatus& status) { return Columns(RankingRows(status, 4)); }

std::string StatusReport(const proto::JobStatus& status) {
  std::string text =
      absl::StrCat(status.state() == proto::JobStatus::WAITING
                       ? Waiting(status)
                       : absl::AsciiStrToLower(proto::JobStatus::State_Name(status.state())),
                   ": ", absl::StrJoin(Figures(status), ", "), "\n");
  if (!status.error().empty()) absl::StrAppend(&text, Printable(status.error()), "\n");
  if (status.stage() > 0) absl::StrAppend(&text, "job ", status.stage() + 1, " of its program\n");
  text += LatestFigures(status);
  if (status.has_eval()) {
    absl::StrAppend(&text, "at step ", status.eval().step(), ": ",
                    DescribeEvaluation(status.eval()), "\n");
  }
  if (status.has_best() && status.best().step() != status.eval().step()) {
    absl::StrAppend(&text, "the best, at step ", status.best().step(), ": ",
                    DescribeEvaluation(status.best()), "\n");
  }
  if (status.skipped_steps() > 0) {
    absl::StrAppend(&text, Count(status.skipped_steps(), "step"), " skipped for NaN or infinity\n");
  }
  absl::StrAppend(&text, Printable(status.parallelism()), "\n");
  if (status.has_step_time()) absl::StrAppend(&text, StepTimeLine(status.step_time()), "\n");
  if (status.has_checkpoint()) {
    absl::StrAppend(&text, "checkpoint at step ", status.checkpoint(), "; ",
                    Count(status.rollbacks(), "rollback"), "\n");
  }
  if (status.has_arithmetic_changed_at()) {
    absl::StrAppend(&text, "the arithmetic changed at step ", status.arithmetic_changed_at(),
                    ", with the release of tally\n");
  }
  if (!status.reproducible()) {
    absl::StrAppend(&text, "not reproducible: the workers' results differ\n");
  }
  if (!status.digest().empty()) absl::StrAppend(&text, "sha256 ", Printable(status.digest()), "\n");
  return absl::StrCat(text, Curves(status), RankingTable(status), EmbeddingsTable(status),
                      ServerTable(status), WorkerTable(status), EventTable(status));
}

}  // namespace tally
